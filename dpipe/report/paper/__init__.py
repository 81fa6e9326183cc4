"""The paper's figures and findings, repeated on this base."""
