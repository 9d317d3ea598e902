//! What is measured is what the user meant.
