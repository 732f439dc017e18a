BEGIN TRANSACTION;
CREATE TABLE events (position INTEGER PRIMARY KEY, stream_id TEXT NOT NULL, sequence INTEGER NOT NULL, type TEXT NOT NULL, version INTEGER, data TEXT NOT NULL, metadata TEXT, recorded_at TEXT, UNIQUE (stream_id, sequence));
INSERT INTO "events" VALUES(1,'a',1,'Opened',1,'{"currency":"CHF"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(2,'a',2,'Paid',3,'{"cents":100,"currency":"CHF"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(3,'b',1,'Opened',1,'{"currency":"GBP"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(4,'b',2,'Paid',3,'{"cents":200,"currency":"GBP"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(5,'b',3,'Paid',3,'{"cents":5,"currency":"GBP"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(6,'a',3,'Moved',1,'{"street":"s","city":"c"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(7,'a',4,'Paid',3,'{"cents": 9, "currency": "CHF"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(10,'d',1,'Moved',1,'{"street":"$wb:enc:1:b1e52cf8e4ef419a76a51956a8ce1ece:l9LbHMTOJD4kV9oZrBuYPdB84sXXkZQWHuPW6Y-Iwvavqg:5ef75b20","city":"c"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "events" VALUES(11,'e',1,'Paid',1,'{"euros": "bad"}',NULL,'2030-01-01T00:00:00+00:00');
CREATE TABLE snapshots (stream_id text, sequence integer, state text);
CREATE TABLE wb_after_10(
  wb_n INT,
  wb_part INT,
  wb_position INT,
  wb_sequence INT,
  wb_stream TEXT,
  wb_old_sequence INT,
  wb_parts INT,
  wb_shift INT,
  wb_open_until INT,
  wb_emptied INT,
  wb_key0 INT,
  wb_type TEXT,
  wb_version INT,
  wb_event_id TEXT,
  wb_data,
  wb_metadata
);
INSERT INTO "wb_after_10" VALUES(1,0,1,NULL,'a',1,2,1,NULL,NULL,1,'Opened',1,NULL,X'7B2263757272656E6379223A22434846227D',NULL);
INSERT INTO "wb_after_10" VALUES(1,1,2,2,'a',1,2,1,NULL,NULL,1,'Paid',3,NULL,X'7B2263656E7473223A3130302C2263757272656E6379223A22434846227D',NULL);
INSERT INTO "wb_after_10" VALUES(2,0,3,NULL,'b',1,2,1,NULL,NULL,2,'Opened',1,NULL,X'7B2263757272656E6379223A22474250227D',NULL);
INSERT INTO "wb_after_10" VALUES(2,1,4,2,'b',1,2,1,NULL,NULL,2,'Paid',3,NULL,X'7B2263656E7473223A3230302C2263757272656E6379223A22474250227D',NULL);
INSERT INTO "wb_after_10" VALUES(3,0,NULL,NULL,'a',2,0,0,5,NULL,3,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_10" VALUES(4,0,5,3,'b',2,1,1,NULL,NULL,4,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_10" VALUES(5,0,NULL,NULL,'a',3,0,-1,6,NULL,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_10" VALUES(6,0,6,3,'a',4,1,-1,NULL,NULL,6,'Moved',1,NULL,X'7B22737472656574223A2273222C2263697479223A2263227D',NULL);
INSERT INTO "wb_after_10" VALUES(7,0,7,4,'a',5,1,-1,NULL,NULL,7,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_10" VALUES(8,0,NULL,NULL,'c',1,0,-1,NULL,1,8,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_10" VALUES(9,0,NULL,NULL,'b',3,0,0,NULL,NULL,9,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE wb_after_9(
  wb_n INT,
  wb_part INT,
  wb_position INT,
  wb_sequence INT,
  wb_stream TEXT,
  wb_old_sequence INT,
  wb_parts INT,
  wb_shift INT,
  wb_open_until INT,
  wb_emptied INT,
  wb_key0 INT,
  wb_type TEXT,
  wb_version INT,
  wb_event_id TEXT,
  wb_data,
  wb_metadata
);
INSERT INTO "wb_after_9" VALUES(1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,4,NULL,3,NULL,X'7B2263656E7473223A352C2263757272656E6379223A22474250227D',NULL);
CREATE TABLE wb_before_10(
  wb_n INT,
  position INT,
  stream_id TEXT,
  sequence INT,
  type TEXT,
  version INT,
  data TEXT,
  metadata TEXT,
  recorded_at TEXT
);
INSERT INTO "wb_before_10" VALUES(1,1,'a',1,'Started',1,'{"currency": "CHF", "euros": 1}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(2,2,'b',1,'Started',1,'{"currency": "GBP", "euros": 2}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(3,3,'a',2,'Street',1,'{"street": "s"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(4,4,'b',2,'Paid',3,'{"cents":5,"currency":"GBP"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(5,5,'a',3,'Ping',1,'{}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(6,6,'a',4,'City',1,'{"city": "c"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(7,7,'a',5,'Paid',3,'{"cents": 9, "currency": "CHF"}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(8,8,'c',1,'Ping',1,'{}',NULL,'2030-01-01T00:00:00+00:00');
INSERT INTO "wb_before_10" VALUES(9,9,'b',3,'Ping',1,'{}',NULL,'2030-01-01T00:00:00+00:00');
CREATE TABLE wb_before_10_0(
  wb_action TEXT,
  wb_number INT,
  wb_state,
  stream_id TEXT,
  sequence INT,
  state TEXT
);
INSERT INTO "wb_before_10_0" VALUES('deleted',2,NULL,'a',2,'{}');
CREATE TABLE wb_before_9(
  wb_n INT,
  position INT,
  stream_id TEXT,
  sequence INT,
  type TEXT,
  version INT,
  data TEXT,
  metadata TEXT,
  recorded_at TEXT
);
INSERT INTO "wb_before_9" VALUES(1,4,'b',2,'Paid',2,'{"cents": 5}',NULL,'2030-01-01T00:00:00+00:00');
CREATE TABLE "wb_history" (number integer PRIMARY KEY, format integer NOT NULL, event_table text NOT NULL, action text NOT NULL, state text NOT NULL, started_at text NOT NULL, finished_at text, operator text NOT NULL, reason text NOT NULL, git_commit text, details text NOT NULL);
INSERT INTO "wb_history" VALUES(1,1,'events','migrate','pruned','2026-12-31T19:38:45+00:00','2026-12-31T19:38:45+00:00','operator','',NULL,'{"chain": "82b77193b22a59708f9451337cba3e8c94f223814bed90980515dd1173f3aa8b+encrypt", "steps": [], "verdict": "Both routes agree on 1 event in 1 stream and 1 state.", "revision": null, "counts": {"events_read": 1, "events_changed": 0, "streams": 1, "states_compared": 1, "states_different": 0, "events_delivered": 1, "events_handled": 1, "states": 1, "events_unchanged": 1, "events_upcast": 0, "events_split": 0, "events_merged": 0, "events_dropped": 0, "streams_different": 0, "events_after": 1, "streams_renumbered": 0}, "key": ["position"], "renumbers": false, "rows": 1, "pending": 0}');
INSERT INTO "wb_history" VALUES(2,1,'events','prune','done','2026-12-31T19:38:46+00:00','2026-12-31T19:38:46+00:00','operator','',NULL,'{"migrations": [1], "rows": 1}');
INSERT INTO "wb_history" VALUES(3,3,'events','migrate','rolled back','2026-12-31T19:38:52+00:00','2026-12-31T19:38:52+00:00','operator','',NULL,'{"chain": "78955a22fcc4653334ba832f9ea2b6e738e85f65fac2b7301cfb5487eb2c35da", "steps": ["Paid.v2 -> Paid.v3"], "verdict": "Both routes agree on 11 events in 5 streams and 5 states.", "revision": null, "counts": {"events_read": 11, "events_changed": 1, "streams": 5, "states_compared": 5, "states_different": 0, "events_delivered": 8, "events_handled": 8, "events_skipped": 1, "states": 5, "events_unchanged": 9, "events_upcast": 1, "events_split": 0, "events_merged": 0, "events_dropped": 0, "streams_different": 0, "events_after": 11, "streams_renumbered": 0}, "key": ["position"], "renumbers": false, "rows": 1, "pending": 0}');
INSERT INTO "wb_history" VALUES(4,1,'events','migrate','rolled back','2026-12-31T19:38:53+00:00','2026-12-31T19:38:53+00:00','operator','',NULL,'{"chain": "82b77193b22a59708f9451337cba3e8c94f223814bed90980515dd1173f3aa8b+encrypt", "steps": ["Paid.v1 -> Paid.v2", "Paid.v2 -> Paid.v3", "Ping.v1 -> dropped", "Started.v1 -> Opened.v1 + Paid.v1", "Street.v1 + City.v1 -> Moved.v1"], "verdict": "Both routes agree on 11 events in 5 streams and 5 states.", "revision": null, "counts": {"events_read": 11, "events_changed": 7, "streams": 5, "states_compared": 5, "states_different": 0, "events_delivered": 8, "events_handled": 8, "events_skipped": 1, "states": 5, "events_unchanged": 3, "events_upcast": 0, "events_split": 2, "events_merged": 2, "events_dropped": 3, "streams_different": 0, "events_after": 9, "streams_renumbered": 3}, "key": ["position"], "renumbers": true, "rows": 9, "old_end": 11, "new_end": 11}');
INSERT INTO "wb_history" VALUES(5,2,'events','rollback','done','2027-01-01T02:59:31+00:00','2027-01-01T02:59:31+00:00','operator','',NULL,'{"migrations": [4], "rows": 9, "steps": ["Paid.v1 -> Paid.v2", "Paid.v2 -> Paid.v3", "Ping.v1 -> dropped", "Started.v1 -> Opened.v1 + Paid.v1", "Street.v1 + City.v1 -> Moved.v1"], "counts": {"events_changed": 9}, "verdict": "Restored, and read back."}');
INSERT INTO "wb_history" VALUES(6,3,'events','migrate','rolled back','2027-01-01T02:59:46+00:00','2027-01-01T02:59:46+00:00','operator','',NULL,'{"chain": "82b77193b22a59708f9451337cba3e8c94f223814bed90980515dd1173f3aa8b", "steps": ["Paid.v1 -> Paid.v2", "Paid.v2 -> Paid.v3", "Ping.v1 -> dropped", "Started.v1 -> Opened.v1 + Paid.v1", "Street.v1 + City.v1 -> Moved.v1"], "verdict": "Both routes agree on 11 events in 5 streams and 5 states.", "revision": null, "counts": {"events_read": 11, "events_changed": 7, "streams": 5, "states_compared": 5, "states_different": 0, "events_delivered": 8, "events_handled": 8, "events_skipped": 1, "states": 5, "events_unchanged": 3, "events_upcast": 0, "events_split": 2, "events_merged": 2, "events_dropped": 3, "streams_different": 0, "events_after": 9, "snapshots_discarded": 1, "streams_renumbered": 3}, "key": ["position"], "renumbers": true, "saved": [["snapshots", {"table": "snapshots", "column": "sequence", "stream_id": ["stream_id"], "state": null, "type": null, "where": []}]], "rows": 9, "old_end": 11, "new_end": 11, "checkpoints": [], "moved": {"snapshots_discarded": 1}}');
INSERT INTO "wb_history" VALUES(7,3,'events','rollback','done','2027-01-02T11:50:58+00:00','2027-01-02T11:50:58+00:00','alice','',NULL,'{"migrations": [6], "rows": 9, "steps": ["Paid.v1 -> Paid.v2", "Paid.v2 -> Paid.v3", "Ping.v1 -> dropped", "Started.v1 -> Opened.v1 + Paid.v1", "Street.v1 + City.v1 -> Moved.v1"], "counts": {"events_changed": 9, "snapshots_restored": 1}, "verdict": "Restored, and read back."}');
INSERT INTO "wb_history" VALUES(8,3,'events','rollback','done','2027-01-02T11:50:58+00:00','2027-01-02T11:50:58+00:00','alice','',NULL,'{"migrations": [3], "rows": 1, "steps": ["Paid.v2 -> Paid.v3"], "counts": {}, "verdict": "Restored, and read back."}');
INSERT INTO "wb_history" VALUES(9,3,'events','migrate','done','2027-01-02T11:50:58+00:00','2027-01-02T11:50:58+00:00','alice','',NULL,'{"verdict": "Both routes agree on 4 events in 2 streams and 2 states. The other streams, with 8 events, hold nothing to rewrite and were not rehearsed. Production agrees on 1 state.", "counts": {"events_read": 4, "events_changed": 2, "streams": 2, "states_compared": 2, "states_different": 0, "events_delivered": 3, "events_handled": 3, "events_skipped": 1, "states": 2, "events_unchanged": 9, "events_upcast": 2, "events_split": 0, "events_merged": 0, "events_dropped": 0, "streams_different": 0, "events_after": 4, "events_not_replayed": 8, "oracle_states_compared": 1, "oracle_states_different": 0, "steps_without_witness": 0, "streams_renumbered": 0}, "chain": "78955a22fcc4653334ba832f9ea2b6e738e85f65fac2b7301cfb5487eb2c35da", "steps": ["Paid.v2 -> Paid.v3"], "revision": null, "key": ["position"], "renumbers": false, "layout": {"class": "Layout", "table": "events", "stream_id": ["stream_id"], "sequence": "sequence", "position": "position", "order": [], "sorts_as": [], "type": "type", "version": "version", "default_version": null, "data": "data", "metadata": "metadata", "recorded_at": "recorded_at", "event_id": null, "archived": null, "where": [], "exclude": [], "joins": [], "derived": [], "grouped_by": [], "read_only": false, "digests": [], "heads": [], "snapshots": [{"table": "snapshots", "column": "sequence", "stream_id": ["stream_id"], "state": null, "type": null, "where": []}], "checkpoints": [], "all_listed": false, "counter": null, "ignore": [], "suspend": [], "understood": []}, "rows": 1, "pending": 0}');
INSERT INTO "wb_history" VALUES(10,3,'events','migrate','done','2027-01-02T11:50:59+00:00','2027-01-02T11:50:59+00:00','alice','',NULL,'{"verdict": "Both routes agree on 10 events in 4 streams and 4 states. The other streams, with 2 events, hold nothing to rewrite and were not rehearsed. Production agrees on 2 states. No witness judged the values of 1 of 4 steps.", "counts": {"events_read": 10, "events_changed": 8, "streams": 4, "states_compared": 4, "states_different": 0, "events_delivered": 7, "events_handled": 7, "events_skipped": 1, "states": 4, "events_unchanged": 3, "events_upcast": 1, "events_split": 2, "events_merged": 2, "events_dropped": 3, "streams_different": 0, "events_after": 8, "events_not_replayed": 2, "differences_accepted": 1, "oracle_states_compared": 2, "oracle_states_different": 0, "steps_without_witness": 1, "snapshots_discarded": 1, "streams_renumbered": 3}, "chain": "82b77193b22a59708f9451337cba3e8c94f223814bed90980515dd1173f3aa8b", "steps": ["Paid.v1 -> Paid.v2", "Paid.v2 -> Paid.v3", "Ping.v1 -> dropped", "Started.v1 -> Opened.v1 + Paid.v1", "Street.v1 + City.v1 -> Moved.v1"], "revision": null, "tables": ["snapshots"], "key": ["position"], "renumbers": true, "layout": {"class": "Layout", "table": "events", "stream_id": ["stream_id"], "sequence": "sequence", "position": "position", "order": [], "sorts_as": [], "type": "type", "version": "version", "default_version": null, "data": "data", "metadata": "metadata", "recorded_at": "recorded_at", "event_id": null, "archived": null, "where": [], "exclude": [], "joins": [], "derived": [], "grouped_by": [], "read_only": false, "digests": [], "heads": [], "snapshots": [{"table": "snapshots", "column": "sequence", "stream_id": ["stream_id"], "state": null, "type": null, "where": []}], "checkpoints": [], "all_listed": false, "counter": null, "ignore": [], "suspend": [], "understood": []}, "saved": [["snapshots", {"table": "snapshots", "column": "sequence", "stream_id": ["stream_id"], "state": null, "type": null, "where": []}]], "rows": 9, "old_end": 11, "new_end": 11, "checkpoints": [], "moved": {"snapshots_discarded": 1}}');
CREATE INDEX "wb_before_9_n" ON "wb_before_9" ("wb_n");
CREATE INDEX "wb_after_9_n" ON "wb_after_9" ("wb_n");
CREATE INDEX "wb_before_10_n" ON "wb_before_10" ("wb_n");
CREATE INDEX "wb_after_10_n" ON "wb_after_10" ("wb_n");
COMMIT;
