//! Programs' own sockets, and names.
