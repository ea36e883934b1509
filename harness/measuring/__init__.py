"""From a selection of experiments to timed and judged cells."""
