//! Internal to placewise: the provider contract and the built-in providers.
