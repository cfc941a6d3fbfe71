//! Collation and number formats for `kernels/js/quickjs/locale.js`, from ICU4X. `None` means a malformed locale.

use fixed_decimal::{Decimal, SignDisplay, SignedRoundingMode, UnsignedRoundingMode};
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{Collator, CollatorBorrowed, CollatorPreferences};
use icu_decimal::DecimalFormatter;
use icu_decimal::options::GroupingStrategy;
use icu_locale_core::Locale;
use serde::Deserialize;

#[derive(Deserialize)]
struct Collation {
    locale: String,
    sensitivity: String,
    case_first: Option<String>,
    numeric: Option<bool>,
    ignores_punctuation: Option<bool>,
}

/// A sort asks the same way each time, so the last collator is kept, with the JSON that described it.
#[derive(Default)]
pub(super) struct Comparer(Option<(String, CollatorBorrowed<'static>)>);

impl Comparer {
    pub(super) fn compare(&mut self, left: &str, right: &str, how: String) -> Option<i8> {
        if self.0.as_ref().is_none_or(|(last, _)| *last != how) {
            let collator = collator(&serde_json::from_str(&how).ok()?)?;
            self.0 = Some((how, collator));
        }
        Some(self.0.as_ref()?.1.compare(left, right) as i8)
    }
}

fn collator(how: &Collation) -> Option<CollatorBorrowed<'static>> {
    let mut preferences = CollatorPreferences::from(how.locale.parse::<Locale>().ok()?);
    let numeric =
        how.numeric.map(|on| if on { CollationNumericOrdering::True } else { CollationNumericOrdering::False });
    preferences.numeric_ordering = numeric.or(preferences.numeric_ordering);
    preferences.case_first = match how.case_first.as_deref() {
        Some("upper") => Some(CollationCaseFirst::Upper),
        Some("lower") => Some(CollationCaseFirst::Lower),
        Some(_) => Some(CollationCaseFirst::False),
        None => preferences.case_first,
    };
    let mut options = CollatorOptions::default();
    options.strength = Some(match &*how.sensitivity {
        "base" | "case" => Strength::Primary,
        "accent" => Strength::Secondary,
        _ => Strength::Tertiary,
    });
    options.case_level = (how.sensitivity == "case").then_some(CaseLevel::On);
    options.alternate_handling =
        how.ignores_punctuation.map(|on| if on { AlternateHandling::Shifted } else { AlternateHandling::NonIgnorable });
    Collator::try_new(preferences, options).ok()
}

/// Each pair is the least and the most digits.
#[derive(Deserialize)]
struct NumberFormat {
    locale: String,
    grouping: String,
    sign: String,
    whole: u8,
    fraction: [u8; 2],
    significant: Option<[u8; 2]>,
}

pub(super) fn format_number(number: &str, how: &str) -> Option<String> {
    let how: NumberFormat = serde_json::from_str(how).ok()?;
    let mut number: Decimal = number.parse().ok()?;
    // The magnitude of the last digit, at the least and at the most. Rounding can add a digit in front.
    let last = |number: &Decimal, index: usize| match how.significant {
        Some(counts) => number.nonzero_magnitude_start().saturating_sub(i16::from(counts[index]) - 1),
        None => -i16::from(how.fraction[index]),
    };
    let half_expand = SignedRoundingMode::Unsigned(UnsignedRoundingMode::HalfExpand);
    number.round_with_mode(last(&number, 1), half_expand);
    let shortest = last(&number, 0);
    number.trim_end();
    number.pad_end(shortest);
    number.pad_start(how.whole.into());
    number.apply_sign_display(match &*how.sign {
        "always" => SignDisplay::Always,
        "never" => SignDisplay::Never,
        "exceptZero" => SignDisplay::ExceptZero,
        "negative" => SignDisplay::Negative,
        _ => SignDisplay::Auto,
    });
    let grouping = match &*how.grouping {
        "never" => GroupingStrategy::Never,
        "min2" => GroupingStrategy::Min2,
        _ => GroupingStrategy::Auto,
    };
    let formatter = DecimalFormatter::try_new(how.locale.parse::<Locale>().ok()?.into(), grouping.into()).ok()?;
    Some(formatter.format(&number).to_string())
}
