"""The checks that decide a verdict, and the aggregation of their results."""
