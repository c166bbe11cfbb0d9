//! Attention, without ever holding a whole matrix of scores.

mod flash;
mod heads;
mod softmax;

pub(super) use flash::FlashAttention;
pub(super) use heads::Heads;
