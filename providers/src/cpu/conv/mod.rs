//! Channels-last convolution and pooling over one or two axes. The result is a matrix with a row for each position and
//! a column for each channel, and vectors lie along the channels.

mod depthwise;
mod direct;
mod filters;
mod geometry;
mod winograd;

pub(super) use depthwise::Depthwise;
pub(super) use direct::DirectConv;
pub(super) use winograd::Winograd;
