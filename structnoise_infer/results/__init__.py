"""Results on disk: their record, layout and formats, and the unfinished state that a run resumes from."""
