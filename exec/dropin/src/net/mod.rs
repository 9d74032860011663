//! Hosts' names, addresses and sockets.
