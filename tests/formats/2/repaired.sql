BEGIN TRANSACTION;
CREATE TABLE events (position INTEGER PRIMARY KEY, stream_id TEXT NOT NULL, sequence INTEGER NOT NULL, type TEXT NOT NULL, version INTEGER, data TEXT NOT NULL, metadata TEXT, recorded_at TEXT, UNIQUE (stream_id, sequence));
INSERT INTO "events" VALUES(1,'b',1,'T',1,'{"n": 0}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(2,'b',2,'T',1,'{"n": 1}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(4,'a',1,'T',1,'{"n": 3}',NULL,'2024-01-01T12:00:00+00:00');
CREATE TABLE wb_after_1(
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
  wb_new_stream TEXT,
  wb_follows INT,
  wb_stream_key0 TEXT,
  wb_type TEXT,
  wb_version INT,
  wb_event_id TEXT,
  wb_data,
  wb_metadata
);
INSERT INTO "wb_after_1" VALUES(1,0,1,1,'a',1,1,-1,NULL,NULL,1,'b',0,'b',NULL,1,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(2,0,2,2,'b',1,1,1,NULL,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(3,0,NULL,NULL,'a',2,0,-2,NULL,NULL,3,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(4,0,4,1,'a',3,1,-2,NULL,NULL,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE wb_before_1(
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
INSERT INTO "wb_before_1" VALUES(1,1,'a',1,'T',1,'{"n": 0}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(2,2,'b',1,'T',1,'{"n": 1}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(3,3,'a',2,'T',1,'{"n": 2}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(4,4,'a',3,'T',1,'{"n": 3}',NULL,'2024-01-01T12:00:00+00:00');
CREATE TABLE "wb_history" (
	"number" integer NOT NULL, 
	"format" integer NOT NULL, 
	"event_table" text NOT NULL, 
	"action" text NOT NULL, 
	"state" text NOT NULL, 
	"started_at" text NOT NULL, 
	"finished_at" text, 
	"operator" text NOT NULL, 
	"reason" text NOT NULL, 
	"git_commit" text, 
	"details" text NOT NULL, 
	PRIMARY KEY ("number")
);
INSERT INTO "wb_history" VALUES(1,2,'events','migrate','done','2030-01-01T00:00:00+00:00','2030-01-01T00:00:00+00:00','alice','',NULL,'{"repair": "fix", "chain": "repair fix", "steps": [], "verdict": "It changes 2 of 4 events (1 removed, 1 moved), and 0 of 0 states.", "counts": {"events_read": 4, "events_given": 4, "events_changed": 2, "events_edited": 2, "events_removed": 1, "events_added": 0, "events_moved": 1, "events_unreadable": 0}, "key": ["position"], "renumbers": true, "moves": true, "rows": 4, "old_end": 4, "new_end": 4}');
CREATE INDEX "wb_before_1_n" ON "wb_before_1" ("wb_n");
CREATE INDEX "wb_after_1_n" ON "wb_after_1" ("wb_n");
COMMIT;
