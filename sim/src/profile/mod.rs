//! Profiles: how real adapters differ from the default device.

mod model;
mod sizes;
mod table;

use std::fmt;

pub(crate) use model::{Feature, Habits, Model};
pub(crate) use sizes::QpOrder;
use verbsim_verbs::LinkLayer;

/// A kind of adapter, whose limits, missing features and quirks a device can take on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// NVIDIA's ConnectX-5 and later.
    Mlx5,
    /// Intel's E810, in RoCE mode.
    Irdma,
    /// Broadcom's Thor.
    BnxtRe,
    /// Linux's Soft-RoCE.
    Rxe,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 4] = [Self::Mlx5, Self::Irdma, Self::BnxtRe, Self::Rxe];

    /// The name of its Linux driver.
    pub fn name(self) -> &'static str {
        self.model().name
    }

    /// Whether such an adapter exists for this link layer.
    pub fn has(self, link_layer: LinkLayer) -> bool {
        link_layer == LinkLayer::Roce || self.model().has(Feature::InfiniBand)
    }

    pub(crate) fn model(self) -> &'static Model {
        match self {
            Self::Mlx5 => &table::MLX5,
            Self::Irdma => &table::IRDMA,
            Self::BnxtRe => &table::BNXT_RE,
            Self::Rxe => &table::RXE,
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
