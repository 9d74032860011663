//! Our own `ibverbs` backend, through the drop-in libraries.
