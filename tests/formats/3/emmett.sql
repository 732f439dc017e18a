BEGIN TRANSACTION;
CREATE TABLE emt_messages (stream_id text, stream_position bigint, partition text, is_archived boolean, global_position INTEGER PRIMARY KEY, message_type text, message_data text, message_metadata text, message_id text, created timestamptz);
INSERT INTO "emt_messages" VALUES('account-a',1,'emt:default',0,1,'Opened','{"name": "Canaria Quistgaard", "currency": "CHF"}','{}','996ad860-2a9a-504f-8861-aeafd0b2ae29','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',1,'emt:default',0,2,'Opened','{"name": "Serinus Vanterpool", "currency": "EUR"}','{}','59e06cf8-f390-5093-af2e-3685be593a25','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',2,'emt:default',0,3,'Paid','{"euros": 31}','{}','391ada15-580c-5baa-b16f-eeb35d9b1122','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',2,'emt:default',0,4,'Booked','{"cents": 7000, "fee": 150}','{}','22fe83ae-a20f-54fc-b436-cec85c94c5e8','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',3,'emt:default',0,6,'Ping','{}','{}','1883fdfb-249b-58f5-b445-87dff6eabc06','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',3,'emt:default',0,7,'Moved','{"street":"Zwergfinkenweg 17","city":"Z\u00fcrich"}','{}','d6ed313e-533a-55a6-aa06-4c00bc132812','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-c',1,'emt:default',0,8,'Opened','{"name": "Fringilla Oyelaran", "currency": "EUR"}','{}','9090025d-5d06-58f1-b79a-3690407024fc','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',4,'emt:default',0,9,'Took','{"cents": 420}','{}','751af8b4-32a7-55bc-9fad-8bfbcbbf4237','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',4,'emt:default',0,10,'Fined','{"cents": 50000}','{}','305f5e8d-e48d-5c3a-8ce3-446622dd8a8a','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',5,'emt:default',0,11,'Paid','{"euros": 52}','{}','a4c08562-50fa-5599-939c-eb6f2a83a362','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-c',2,'emt:default',0,12,'Fined','{"cents": 300}','{}','d35aeaf3-5d1d-535a-a31a-22133ddf5f3d','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',5,'emt:default',0,13,'Booked','{"cents": 900, "fee": 0}','{}','61c97311-bb14-5679-99fc-98497a701292','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-b',6,'emt:default',0,15,'Moved','{"street":"Girlitzallee 230","city":"Graz"}','{}','be6c2a5f-4160-5145-8695-c628496b208d','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',6,'emt:default',0,16,'Ping','{}','{}','7dbed579-ec83-5f9b-8aa3-1c40e858acfc','2024-01-01T12:00:00+00:00');
INSERT INTO "emt_messages" VALUES('account-a',7,'emt:default',0,17,'Took','{"cents": 65}','{}','bcc896de-3c61-523e-973c-052f16456e28','2024-01-01T12:00:00+00:00');
CREATE TABLE emt_processors (last_processed_checkpoint text);
CREATE TABLE emt_streams (stream_id text, stream_position bigint, partition text, is_archived boolean);
INSERT INTO "emt_streams" VALUES('account-a',7,'emt:default',0);
INSERT INTO "emt_streams" VALUES('account-b',6,'emt:default',0);
INSERT INTO "emt_streams" VALUES('account-c',2,'emt:default',0);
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
  wb_type TEXT,
  wb_version TEXT,
  wb_event_id TEXT,
  wb_data,
  wb_metadata
);
INSERT INTO "wb_after_1" VALUES(5,0,NULL,NULL,'account-a',3,0,-1,7,NULL,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(7,0,7,3,'account-a',4,1,-1,NULL,NULL,7,'Moved',NULL,NULL,X'7B22737472656574223A225A7765726766696E6B656E776567203137222C2263697479223A225A5C753030666372696368227D',NULL);
INSERT INTO "wb_after_1" VALUES(10,0,10,4,'account-a',5,1,-1,NULL,NULL,10,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(13,0,13,5,'account-a',6,1,-1,NULL,NULL,13,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(14,0,NULL,NULL,'account-b',6,0,-1,15,NULL,14,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(15,0,15,6,'account-b',7,1,-1,NULL,NULL,15,'Moved',NULL,NULL,X'7B22737472656574223A224769726C69747A616C6C656520323330222C2263697479223A224772617A227D',NULL);
INSERT INTO "wb_after_1" VALUES(16,0,16,6,'account-a',7,1,-1,NULL,NULL,16,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(17,0,17,7,'account-a',8,1,-1,NULL,NULL,17,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE wb_before_1(
  wb_n INT,
  stream_id TEXT,
  stream_position INT,
  "partition" TEXT,
  is_archived NUM,
  global_position INT,
  message_type TEXT,
  message_data TEXT,
  message_metadata TEXT,
  message_id TEXT,
  created NUM
);
INSERT INTO "wb_before_1" VALUES(5,'account-a',3,'emt:default',0,5,'Street','{"street": "Zwergfinkenweg 17"}','{}','b7d55bf4-7057-5113-85c8-141871bf7635','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(7,'account-a',4,'emt:default',0,7,'City','{"city": "Z\u00fcrich"}','{}','d6ed313e-533a-55a6-aa06-4c00bc132812','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(10,'account-a',5,'emt:default',0,10,'Fined','{"cents": 50000}','{}','305f5e8d-e48d-5c3a-8ce3-446622dd8a8a','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(13,'account-a',6,'emt:default',0,13,'Booked','{"cents": 900, "fee": 0}','{}','61c97311-bb14-5679-99fc-98497a701292','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(14,'account-b',6,'emt:default',0,14,'Street','{"street": "Girlitzallee 230"}','{}','1bb138f7-5f19-587c-8a25-fb174eabf441','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(15,'account-b',7,'emt:default',0,15,'City','{"city": "Graz"}','{}','be6c2a5f-4160-5145-8695-c628496b208d','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(16,'account-a',7,'emt:default',0,16,'Ping','{}','{}','7dbed579-ec83-5f9b-8aa3-1c40e858acfc','2024-01-01T12:00:00+00:00');
INSERT INTO "wb_before_1" VALUES(17,'account-a',8,'emt:default',0,17,'Took','{"cents": 65}','{}','bcc896de-3c61-523e-973c-052f16456e28','2024-01-01T12:00:00+00:00');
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
INSERT INTO "wb_history" VALUES(1,3,'emt_messages','migrate','done','2027-01-02T11:50:59+00:00','2027-01-02T11:50:59+00:00','alice','',NULL,'{"verdict": "Both routes agree on 15 events in 2 streams. The other streams, with 2 events, hold nothing to rewrite and were not rehearsed. No witness judged the values of 1 of 1 step.", "counts": {"events_read": 15, "events_changed": 4, "streams": 2, "states_compared": 0, "states_different": 0, "events_delivered": 13, "events_unchanged": 13, "events_upcast": 0, "events_split": 0, "events_merged": 4, "events_dropped": 0, "streams_different": 0, "events_after": 13, "events_not_replayed": 2, "steps_without_witness": 1, "heads_moved": 2, "streams_renumbered": 2}, "chain": "2bb8a7b1fc51f28700fd225dbc5798f791aface0016281c2b48537388db9f126", "steps": ["Street.v1 + City.v1 -> Moved.v1"], "revision": null, "tables": ["emt_processors", "emt_streams"], "key": ["global_position"], "renumbers": true, "layout": {"class": "Emmett", "table": "emt_messages", "stream_id": ["stream_id", "partition"], "sequence": "stream_position", "position": "global_position", "order": [], "sorts_as": [], "type": "message_type", "version": null, "default_version": null, "data": "message_data", "metadata": "message_metadata", "recorded_at": "created", "event_id": "message_id", "archived": "is_archived", "where": [], "exclude": [], "joins": [], "derived": [], "grouped_by": [], "read_only": false, "digests": [], "heads": [{"table": "emt_streams", "column": "stream_position", "stream_id": ["stream_id", "partition", "is_archived"], "state": null, "type": null, "where": []}], "snapshots": [], "checkpoints": [{"table": "emt_processors", "column": "last_processed_checkpoint", "stream_id": [], "state": null, "type": null, "where": []}], "all_listed": false, "counter": null, "ignore": [], "suspend": [], "understood": ["message_schema_version", "transaction_id", "metadata.streamPosition", "metadata.globalPosition", "metadata.streamName"]}, "rows": 8, "old_end": 17, "new_end": 17, "checkpoints": [], "moved": {"heads_moved": 2}}');
CREATE INDEX "wb_before_1_n" ON "wb_before_1" ("wb_n");
CREATE INDEX "wb_after_1_n" ON "wb_after_1" ("wb_n");
COMMIT;
