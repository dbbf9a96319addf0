"""The results directory: its layout, its stored records and the context in which a stage runs."""
