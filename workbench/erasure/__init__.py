"""Taking people out of a log: `wb forget`, and anonymized copies."""
