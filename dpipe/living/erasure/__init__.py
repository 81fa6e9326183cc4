"""Erasing withdrawn rows from every file of a store. `jobs.withdraw` calls the steps in order.

A full fit makes a version that never saw those rows. Then every other version is deleted, and the batches are
written again without them. Each step can be repeated, so a rerun finishes what was interrupted.
"""
