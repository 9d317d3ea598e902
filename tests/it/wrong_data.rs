//! Wrong data is never a result.
