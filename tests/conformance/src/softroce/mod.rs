//! Where Soft-RoCE, Linux's software RDMA device, differs from hardware.
//!
//! In the guest, a difference that is not in the table fails the test, and so does an entry that no
//! longer shows. What a case sees must match exactly, unless the entry says that its tail varies.
//!
//! By its source, Soft-RoCE follows a null pointer in the kernel when asked to invalidate a type 2
//! window that is not bound. No case or sequence does that on it, so this one entry rests on
//! reading alone, and cannot be seen to go stale.

mod table;

pub use table::Quirk;
use verbsim_verbs::{Context, Result};

use crate::{Case, Difference, Outcome};

impl Quirk {
    /// The quirk that accounts for a difference in a case, if there is one.
    pub fn behind(case: &Case, difference: &Difference) -> Option<Self> {
        let name = case.name();
        Self::ALL.iter().copied().find(|quirk| {
            let mut signs = quirk.signs().iter();
            signs.any(|(seen, cases)| cases.contains(&name.as_str()) && shows(difference, seen))
        })
    }
}

/// Whether a device is Soft-RoCE, which gives a vendor number of all ones.
pub fn drives(context: &Context) -> Result<bool> {
    Ok(context.query_device()?.vendor_id == 0xFF_FFFF)
}

fn shows(difference: &Difference, sign: &str) -> bool {
    let text = format!("{}: {}", difference.what, difference.seen);
    sign.strip_suffix('*').map_or(text == sign, |start| text.starts_with(start))
}

/// Holds a case's outcome on Soft-RoCE against the table. Gives a sentence for each difference
/// that the table lacks, and for each that it lists and the case did not show.
pub fn audit(case: &Case, outcome: &Outcome) -> Vec<String> {
    let (name, differences) = (case.name(), outcome.differences());
    let unknown = differences
        .iter()
        .filter(|difference| Quirk::behind(case, difference).is_none())
        .map(|difference| format!("{name}: not in the table: {difference}"));
    let stale = Quirk::ALL
        .iter()
        .flat_map(|quirk| quirk.signs().iter().map(move |sign| (quirk, sign)))
        .filter(|(_, (_, cases))| cases.contains(&name.as_str()))
        .filter(|(_, (seen, _))| !differences.iter().any(|difference| shows(difference, seen)))
        .map(|(quirk, (seen, _))| format!("{name}: {quirk:?} no longer shows as \"{seen}\""));
    unknown.chain(stale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(name: &str) -> &'static Case {
        crate::cases().find(|case| case.name() == name).unwrap_or_else(|| panic!("no case {name}"))
    }

    fn differs(what: &str, seen: &str) -> Outcome {
        Outcome::Differs { differences: vec![Difference::new(what, "something", seen)] }
    }

    #[test]
    fn the_table_names_only_cases_that_exist() {
        for (_, names) in Quirk::ALL.iter().flat_map(|quirk| quirk.signs()) {
            for name in *names {
                case(name);
            }
        }
    }

    #[test]
    fn a_listed_difference_is_accepted() {
        let outcome = differs("a's send", "nothing");
        assert_eq!(audit(case("retry.retry_seven_is_finite"), &outcome), [""; 0]);
    }

    #[test]
    fn a_sign_admits_a_tail_only_if_it_says_so() {
        let outcome = differs("a's asynchronous events", "SQ_DRAINED, QP_FATAL");
        assert_eq!(audit(case("state.sqd_without_notification"), &outcome).len(), 2);
        let outcome = differs("dereg_mr", "EINVAL (in any words)");
        assert_eq!(audit(case("window.region_is_busy"), &outcome), [""; 0]);
    }

    #[test]
    fn an_unlisted_difference_is_reported() {
        let complaints = audit(case("rc.empty_send"), &differs("a's send", "nothing"));
        assert!(matches!(&complaints[..], [one] if one.contains("not in the table")));
    }

    #[test]
    fn an_entry_that_no_longer_differs_is_reported() {
        let complaints = audit(case("retry.retry_seven_is_finite"), &Outcome::Pass);
        assert!(matches!(&complaints[..], [one] if one.contains("no longer shows")));
    }

    #[test]
    fn a_listed_case_that_differs_in_another_way_is_reported() {
        let outcome = differs("a's send", "SUCCESS");
        assert_eq!(audit(case("retry.retry_seven_is_finite"), &outcome).len(), 2);
    }
}
