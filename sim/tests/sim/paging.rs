//! On-demand paging, and the limit on what is pinned.

use verbsim_sim::{HostConfig, Sim};
use verbsim_verbs::*;

use crate::fixture::{ms, rc_pair, us};

#[test]
fn only_the_first_write_to_a_page_waits_for_a_fault() {
    let (sim, a, b) = rc_pair(Sim::builder());
    let region = b.pd.alloc_region(4096, Access::REMOTE_WRITE | Access::ON_DEMAND).unwrap();
    let [first, second] = [(); 2].map(|()| {
        let start = a.ctx.now();
        a.post(SendRequest::write(Payload::Inline(b"paged"), region.remote()));
        assert_eq!(a.next().status(), WcStatus::Success);
        a.ctx.now() - start
    });
    assert!((us(200)..ms(5)).contains(&first) && second < us(10), "{first:?}, {second:?}");
    assert!(sim.stats().fabric.rnr_naks > 0);
}

#[test]
fn only_pinned_pages_count_against_the_limit() {
    let sim = Sim::builder().host(HostConfig::new("a").memlock(64 << 10)).build().unwrap();
    let pd = sim.context("a").unwrap().alloc_pd().unwrap();
    let first = pd.alloc_region(40 << 10, Access::empty()).unwrap();
    assert_eq!(pd.alloc_region(40 << 10, Access::empty()).unwrap_err().errno(), Errno::ENOMEM);
    pd.alloc_region(1 << 20, Access::ON_DEMAND).unwrap();
    drop(first);
    pd.alloc_region(64 << 10, Access::empty()).unwrap();
}
