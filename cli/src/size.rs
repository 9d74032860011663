//! Sizes in options, written as in scenarios.

pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    verbsim_scenarios::parse_size(text)?.try_into().map_err(|_| format!("{text} is too large"))
}
