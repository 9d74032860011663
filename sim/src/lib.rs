//! A deterministic packet-level simulator of InfiniBand and RoCE.
