"""Plays collbench's timing programs on a Python framework. Planning and checking stay in Rust."""
