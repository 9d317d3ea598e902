//! No output replaces an input, another output or a good earlier result.
