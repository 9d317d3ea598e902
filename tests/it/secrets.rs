//! No secret reaches a log, a report, a page or a metric.
