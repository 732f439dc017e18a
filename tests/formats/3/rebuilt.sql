BEGIN TRANSACTION;
CREATE TABLE books (id integer PRIMARY KEY AUTOINCREMENT, shelf_id integer NOT NULL, title varchar(20) NOT NULL, kind varchar(5), tags json, FOREIGN KEY (shelf_id) REFERENCES shelves (id) ON DELETE CASCADE);
INSERT INTO "books" VALUES(41,10,'Emma','novel',NULL);
INSERT INTO "books" VALUES(42,20,'Emma','novel',NULL);
INSERT INTO "books" VALUES(43,20,'Emma','novel',NULL);
INSERT INTO "books" VALUES(46,31,'Ulysses','novel',NULL);
CREATE TABLE events (position INTEGER PRIMARY KEY, stream_id TEXT NOT NULL, sequence INTEGER NOT NULL, type TEXT NOT NULL, version INTEGER, data TEXT NOT NULL, metadata TEXT, recorded_at TEXT, UNIQUE (stream_id, sequence));
INSERT INTO "events" VALUES(1,'a',1,'Built',1,'{"place": 1, "parent": "", "keeper": "Quillon Abernathy"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(2,'b',1,'Built',1,'{"place": 2, "parent": "a", "keeper": "Zenobia Marchetti"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(3,'c',1,'Built',1,'{"place": 3, "parent": "b", "keeper": "Thaddeus Okonkwo"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(4,'a',2,'Shelved',1,'{"title": "Emma"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(5,'b',2,'Shelved',1,'{"title": "Emma"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(6,'b',3,'Shelved',1,'{"title": "Emma"}',NULL,'2024-01-01T12:00:00+00:00');
INSERT INTO "events" VALUES(7,'c',2,'Shelved',1,'{"title": "Ulysses"}',NULL,'2024-01-01T12:00:00+00:00');
CREATE TABLE shelves (id integer PRIMARY KEY AUTOINCREMENT, code varchar(20) NOT NULL UNIQUE, place integer NOT NULL UNIQUE, parent_id integer, keeper varchar(60), seen integer DEFAULT 8, FOREIGN KEY (parent_id) REFERENCES shelves (id));
INSERT INTO "shelves" VALUES(10,'a',1,NULL,'Quillon Abernathy',100);
INSERT INTO "shelves" VALUES(20,'b',2,10,'Zenobia Marchetti',200);
INSERT INTO "shelves" VALUES(31,'c',3,20,'Thaddeus Okonkwo',8);
CREATE TABLE wb_after_1_0(
  wb_n INT,
  id INT,
  code TEXT,
  place INT,
  parent_id INT,
  keeper TEXT,
  seen INT
);
INSERT INTO "wb_after_1_0" VALUES(1,10,'a',1,NULL,'Quillon Abernathy',100);
INSERT INTO "wb_after_1_0" VALUES(2,20,'b',2,10,'Zenobia Marchetti',200);
INSERT INTO "wb_after_1_0" VALUES(3,31,'c',3,20,'Thaddeus Okonkwo',8);
CREATE TABLE wb_after_1_1(
  wb_n INT,
  id INT,
  shelf_id INT,
  title TEXT,
  kind TEXT,
  tags NUM
);
INSERT INTO "wb_after_1_1" VALUES(9,46,31,'Ulysses','novel',NULL);
CREATE TABLE wb_before_1_0(
  wb_n INT,
  id INT,
  code TEXT,
  place INT,
  parent_id INT,
  keeper TEXT,
  seen INT
);
INSERT INTO "wb_before_1_0" VALUES(1,10,'a',2,NULL,'Quillon Abernathy',100);
INSERT INTO "wb_before_1_0" VALUES(2,20,'b',1,10,'Zenobia Marchetti',200);
INSERT INTO "wb_before_1_0" VALUES(4,30,'x',3,20,'Thaddeus Okonkwo',300);
CREATE TABLE wb_before_1_1(
  wb_n INT,
  id INT,
  shelf_id INT,
  title TEXT,
  kind TEXT,
  tags NUM
);
INSERT INTO "wb_before_1_1" VALUES(8,45,30,'Stray',NULL,NULL);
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
INSERT INTO "wb_history" VALUES(1,3,'events','rebuild','done','2027-01-02T18:24:01+00:00','2027-01-02T18:24:01+00:00','alice','',NULL,'{"verdict": "Replayed 7 events in 3 streams, and took the projector to be at the end of the log.", "counts": {"rows_added": 2, "rows_changed": 2, "rows_deleted": 2}, "rows": 6, "projection": "stock", "position": 7, "after": 0, "erasures": 0, "with_keys": false, "ignore": [], "suspend": [], "erases": false, "saved": [{"name": "shelves", "identity": ["id"], "compared": ["code", "place", "keeper"], "changed": ["place"], "statements": ["UPDATE", "INSERT", "DELETE"], "orphans": 0}, {"name": "books", "identity": ["id"], "compared": ["title", "kind", "tags"], "changed": [], "statements": ["INSERT", "DELETE"], "orphans": 0}]}');
CREATE INDEX "wb_before_1_0_n" ON "wb_before_1_0" ("wb_n");
CREATE INDEX "wb_before_1_0_key" ON "wb_before_1_0" ("id");
CREATE INDEX "wb_after_1_0_n" ON "wb_after_1_0" ("wb_n");
CREATE INDEX "wb_after_1_0_key" ON "wb_after_1_0" ("id");
CREATE INDEX "wb_before_1_1_n" ON "wb_before_1_1" ("wb_n");
CREATE INDEX "wb_before_1_1_key" ON "wb_before_1_1" ("id");
CREATE INDEX "wb_after_1_1_n" ON "wb_after_1_1" ("wb_n");
CREATE INDEX "wb_after_1_1_key" ON "wb_after_1_1" ("id");
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('shelves',31);
INSERT INTO "sqlite_sequence" VALUES('books',46);
COMMIT;
