//! Finds the cells in which the driver must check each `return`, which shows in the text of their functions.

/// It errs towards yes, since it knows nothing of quotes and here-documents.
pub(super) fn may_return_outside_function(code: &str) -> bool {
    if !code.contains("return") {
        return false;
    }
    // For each open brace, whether it began a function.
    let mut braces = Vec::new();
    let mut is_function_next = false;
    for word in code.split(|c: char| c.is_whitespace() || ";&|".contains(c)).filter(|word| !word.is_empty()) {
        if word == "{" || word.ends_with("(){") {
            braces.push(is_function_next || word != "{");
            is_function_next = false;
        } else if word == "}" {
            braces.pop();
        } else if word == "function" || (word.ends_with("()") && !word.contains('=')) {
            is_function_next = true;
        } else if !braces.contains(&true) && word.split(['(', ')', '`', '>', '\'', '"']).any(|part| part == "return") {
            return true;
        }
    }
    !braces.is_empty()
}

#[cfg(test)]
mod tests {
    use super::may_return_outside_function;

    #[test]
    fn only_a_return_in_a_function_is_left_alone() {
        for code in ["f() { return 1; }; f", "function f {\n  { return; }\n}", "f(){ return; }", "echo returns"] {
            assert!(!may_return_outside_function(code), "{code}");
        }
        for code in ["f() { :; }; (return 0) || f", "a=(); { return; }", "$(return>&2)", "f() { echo { ; }; return"] {
            assert!(may_return_outside_function(code), "{code}");
        }
    }
}
