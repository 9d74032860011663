//! What a library in another process must know to post and poll without asking.
