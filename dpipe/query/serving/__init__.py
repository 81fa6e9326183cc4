"""An opened version, and how it turns a question into a decision. Start at opening.py."""
