//! Ranks tools for a query whose words need not be the tools' own.

use std::collections::{BTreeSet, HashMap};

use rust_stemmers::{Algorithm, Stemmer};

use crate::api::tool::ToolSpec;
use crate::lang::parameter_notes;

/// Past this many, only tools that have every word are given.
const MAX_LOOSE_RESULTS: usize = 10;
const MAX_QUERY_WORDS: usize = 16;
const MAX_WORDS: usize = 500;
const MAX_WORD_BYTES: usize = 60;

const FILLERS: &str =
    "a an and are as at be by can do for from how i in into is it me my of on or that the this to tool what with";
/// Words that the makers of tools use for one thing.
const SYNONYMS: [&str; 16] = [
    "get read fetch retrieve load open show view download",
    "list enumerate show browse",
    "search find query lookup locate grep",
    "create add make new insert",
    "write save store put upload",
    "update edit modify change patch set",
    "delete remove erase drop destroy forget",
    "move rename",
    "send post publish",
    "run execute invoke trigger",
    "add sum total plus",
    "directory folder dir",
    "image picture photo screenshot",
    "issue ticket bug",
    "message mail email",
    "info metadata details stat",
];

/// A tool's word stems, each with the weight of the best place that has it.
#[derive(Clone)]
pub(super) struct SearchTerms {
    weights: HashMap<String, f64>,
    name_length: f64,
    /// Its name and description, in lower case.
    text: String,
}

/// Also splits `getFileInfo`.
fn stems(text: &str) -> impl Iterator<Item = String> + use<> {
    let mut spaced = String::new();
    for c in text.chars().take(MAX_WORDS * 10) {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let stemmer = Stemmer::create(Algorithm::English);
    let lower = spaced.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| (1..=MAX_WORD_BYTES).contains(&word.len()));
    let words = words.filter(|word| !FILLERS.split(' ').any(|filler| filler == *word));
    words.take(MAX_WORDS).map(|word| stemmer.stem(word).into_owned()).collect::<Vec<_>>().into_iter()
}

impl SearchTerms {
    pub(super) fn of(spec: &ToolSpec) -> Self {
        let description = spec.description.as_deref().unwrap_or_default();
        let parameters = parameter_notes(spec).into_iter().map(|note| format!("{} {} ", note.path, note.description));
        let opening = description.split(". ").next().unwrap_or_default();
        let places = [(&*parameters.collect::<String>(), 0.5), (description, 1.0), (opening, 1.5), (&spec.name, 3.0)];
        Self {
            weights: places
                .into_iter()
                .flat_map(|(text, weight)| stems(text).map(move |stem| (stem, weight)))
                .collect(),
            name_length: stems(&spec.name).fold(0.0, |length, _| length + 1.0),
            text: format!("{} {description}", spec.name).to_lowercase(),
        }
    }
}

/// The stems that a query's word may mean, each with how well it fits.
fn meanings<'a>(word: &str, vocabulary: &BTreeSet<&'a str>) -> Vec<(&'a str, f64)> {
    let groups = SYNONYMS.iter().map(|group| stems(group).collect::<Vec<_>>());
    let synonyms: Vec<_> = groups.filter(|group| group.iter().any(|each| each == word)).flatten().collect();
    let may_be_mistyped = word.len() >= 4 && !vocabulary.contains(word);
    let fit = |stem: &str| match stem {
        _ if stem == word => Some(1.0),
        _ if synonyms.iter().any(|each| each == stem) => Some(0.7),
        _ if word.len().min(stem.len()) >= 4 && (stem.starts_with(word) || word.starts_with(stem)) => Some(0.6),
        _ if may_be_mistyped && stem.len().abs_diff(word.len()) <= 1 => {
            (strsim::osa_distance(word, stem) == 1).then_some(0.6)
        }
        _ => None,
    };
    vocabulary.iter().filter_map(|&stem| Some((stem, fit(stem)?))).collect()
}

/// The indices of the tools that fit, best first. A word counts for more if few tools have it.
pub(super) fn rank(tools: &[&SearchTerms], query: &str) -> Vec<usize> {
    let vocabulary = tools.iter().flat_map(|tool| tool.weights.keys().map(String::as_str)).collect();
    let mut scores = vec![0.0; tools.len()];
    for word in stems(query).take(MAX_QUERY_WORDS) {
        let meanings = meanings(&word, &vocabulary);
        let best = |tool: &&SearchTerms| {
            meanings.iter().filter_map(|(stem, fit)| Some(tool.weights.get(*stem)? * fit)).fold(0.0, f64::max)
        };
        let fits: Vec<_> = tools.iter().map(best).collect();
        let (all, having) = fits.iter().fold((0.0, 1.0), |(all, having), fit| (all + 1.0, having + fit.min(1.0)));
        let rarity = f64::ln(1.0 + all / having);
        scores.iter_mut().zip(fits).for_each(|(score, fit)| *score += fit * rarity);
    }
    let query = query.to_lowercase();
    let has_all = |index: usize| query.split_whitespace().all(|word| tools[index].text.contains(word));
    // Of two that fit alike, the shorter name has less else in it.
    let score = |index: usize| scores[index] / (1.0 + tools[index].name_length / 20.0);
    let mut order: Vec<_> = (0..tools.len()).collect();
    order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
    let is_kept =
        |&(place, index): &(usize, usize)| has_all(index) || (place < MAX_LOOSE_RESULTS && scores[index] > 0.0);
    order.into_iter().enumerate().filter(is_kept).map(|(_, index)| index).collect()
}
