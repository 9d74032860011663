//! The shortest paths to each leaf, over the links that routing believes to be up.

use std::collections::VecDeque;

use crate::decision::Draw;
use crate::id::{LaneId, LinkId, SwitchId};
use crate::topology::Graph;

pub(super) struct Routes {
    /// Each switch's lanes to others, and where they lead.
    neighbours: Vec<Vec<(LaneId, SwitchId)>>,
    is_usable: Vec<bool>,
    /// For each leaf, every switch's way to it. Each is worked out when first needed.
    tables: Vec<Vec<Entry>>,
    /// The lists of lanes that entries point into, and the latest that each switch has there.
    lanes: Vec<LaneId>,
    latest: Vec<Entry>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    start: u32,
    len: u16,
    distance: u16,
}

impl Routes {
    pub fn new(graph: &Graph) -> Self {
        let lanes_of = |(from, links): (SwitchId, Vec<(LinkId, SwitchId)>)| {
            let lane = |link| LaneId::of(link, usize::from(graph.trunks[link].ends[0] != from));
            links.into_iter().map(|(link, to)| (lane(link), to)).collect()
        };
        Self {
            neighbours: (0..).map(SwitchId).zip(graph.neighbours()).map(lanes_of).collect(),
            is_usable: vec![true; graph.trunks.len()],
            tables: vec![Vec::new(); graph.names.len()],
            lanes: Vec::new(),
            latest: vec![Entry::default(); graph.names.len()],
        }
    }

    pub fn links_of(&self, switch: SwitchId) -> Vec<LinkId> {
        self.neighbours[switch].iter().map(|(lane, _)| lane.link()).collect()
    }

    pub fn set_usable(&mut self, link: LinkId, is_usable: bool) {
        self.is_usable[link] = is_usable;
        self.tables.iter_mut().for_each(Vec::clear);
        self.latest.fill(Entry::default());
        self.lanes.clear();
    }

    /// The lanes that take a packet nearer to a leaf. There are none if it is out of reach.
    #[inline(always)]
    pub fn next_hops(&mut self, at: SwitchId, leaf: SwitchId) -> &[LaneId] {
        let entry = self.entry(at, leaf);
        self.list(entry)
    }

    /// The one of them that a flow's hash picks.
    #[inline(always)]
    pub fn pick(&mut self, at: SwitchId, leaf: SwitchId, draw: Draw, flow: u32) -> Option<LaneId> {
        match self.next_hops(at, leaf) {
            [] => None,
            [only] => Some(*only),
            all => {
                let draw = draw.and(u64::from(at.0) << 32 | u64::from(flow));
                Some(all[draw.up_to(all.len() as u64 - 1) as usize])
            }
        }
    }

    /// The links between the two.
    pub fn distance(&mut self, from: SwitchId, leaf: SwitchId) -> u16 {
        self.entry(from, leaf).distance
    }

    #[inline(always)]
    fn entry(&mut self, at: SwitchId, leaf: SwitchId) -> Entry {
        if self.tables[leaf].is_empty() {
            self.fill(leaf);
        }
        self.tables[leaf][at]
    }

    #[inline(always)]
    fn list(&self, entry: Entry) -> &[LaneId] {
        &self.lanes[entry.start as usize..][..entry.len.into()]
    }

    #[cold]
    fn fill(&mut self, leaf: SwitchId) {
        let mut table = vec![Entry { distance: u16::MAX, ..Entry::default() }; self.latest.len()];
        let (mut next, mut nearer) = (VecDeque::from([leaf]), Vec::new());
        table[leaf].distance = 0;
        while let Some(at) = next.pop_front() {
            let distance = table[at].distance;
            for &(lane, to) in self.neighbours[at].iter().filter(|it| self.is_usable[it.0.link()]) {
                match table[to].distance {
                    u16::MAX => {
                        table[to].distance = distance + 1;
                        next.push_back(to);
                    }
                    other if other < distance => nearer.push(lane),
                    _ => {}
                }
            }
            // Most of a switch's destinations share one list: all its uplinks.
            if self.list(self.latest[at]) != nearer {
                self.latest[at] =
                    Entry { start: self.lanes.len() as u32, len: nearer.len() as u16, distance };
                self.lanes.extend(&nearer);
            }
            table[at] = Entry { distance, ..self.latest[at] };
            nearer.clear();
        }
        self.tables[leaf] = table;
    }
}
