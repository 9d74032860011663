//! Requests about hosts' names, addresses and sockets. Their family is 3.
