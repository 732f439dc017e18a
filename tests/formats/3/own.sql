BEGIN TRANSACTION;
CREATE TABLE accounts (tenant text, id text, version int, PRIMARY KEY (tenant, id));
INSERT INTO "accounts" VALUES('eu','account-a',9);
INSERT INTO "accounts" VALUES('eu','account-b',8);
INSERT INTO "accounts" VALUES('eu','account-c',2);
CREATE TABLE journal (id integer PRIMARY KEY, tenant text, account text, n int, kind text, schema_version int, body text, meta text, at timestamptz, actor text, event_id uuid UNIQUE, UNIQUE (tenant, account, n));
INSERT INTO "journal" VALUES(1,'eu','account-a',1,'Opened',1,'{"name": "Canaria Quistgaard", "currency": "CHF"}','{"request": "c14dde1c-2fbb-5c5d-bce1-1ec7424cfe34"}','2024-01-01T12:00:00+00:00','clerk-1','996ad860-2a9a-504f-8861-aeafd0b2ae29');
INSERT INTO "journal" VALUES(2,'eu','account-b',1,'Opened',1,'{"name": "Serinus Vanterpool", "currency": "EUR"}','{"request": "da7bd600-4399-55b8-8eac-d2e81e6030b1"}','2024-01-01T12:00:00+00:00','clerk-2','59e06cf8-f390-5093-af2e-3685be593a25');
INSERT INTO "journal" VALUES(3,'eu','account-a',2,'Paid',1,'{"euros": 31}','{"request": "a0315e8f-1473-57fb-92fc-bdae3ce2aa6f"}','2024-01-01T12:00:00+00:00','clerk-3','391ada15-580c-5baa-b16f-eeb35d9b1122');
INSERT INTO "journal" VALUES(4,'eu','account-b',2,'Credited',1,'{"cents":7000}','{"request": "1e7c5b3f-9cda-5230-89b8-e15904f85ea4"}','2024-01-01T12:00:00+00:00','clerk-0','22fe83ae-a20f-54fc-b436-cec85c94c5e8');
INSERT INTO "journal" VALUES(5,'eu','account-b',3,'Charged',1,'{"fee":150}','{"request": "1e7c5b3f-9cda-5230-89b8-e15904f85ea4"}','2024-01-01T12:00:00+00:00','clerk-0','0d1201a4-f57c-5f21-b5f1-62ea75748b10');
INSERT INTO "journal" VALUES(6,'eu','account-a',3,'Street',1,'{"street": "Zwergfinkenweg 17"}','{"request": "b10b0213-89ce-5ed8-a681-37c06c586d36"}','2024-01-01T12:00:00+00:00','clerk-1','b7d55bf4-7057-5113-85c8-141871bf7635');
INSERT INTO "journal" VALUES(7,'eu','account-b',4,'Ping',1,'{}','{"request": "9192b0fe-5f5c-52f6-8c40-83ed0a912754"}','2024-01-01T12:00:00+00:00','clerk-2','1883fdfb-249b-58f5-b445-87dff6eabc06');
INSERT INTO "journal" VALUES(8,'eu','account-a',4,'City',1,'{"city": "Z\u00fcrich"}','{"request": "1dac0245-4e20-5081-867b-49b7b626a247"}','2024-01-01T12:00:00+00:00','clerk-3','d6ed313e-533a-55a6-aa06-4c00bc132812');
INSERT INTO "journal" VALUES(9,'eu','account-c',1,'Opened',1,'{"name": "Fringilla Oyelaran", "currency": "EUR"}','{"request": "ff691be5-9f53-5555-9be7-0283993efc9b"}','2024-01-01T12:00:00+00:00','clerk-0','9090025d-5d06-58f1-b79a-3690407024fc');
INSERT INTO "journal" VALUES(10,'eu','account-b',5,'Took',1,'{"cents": 420}','{"request": "aea39ca7-0a56-5f88-bfcd-8d3ad03f0141"}','2024-01-01T12:00:00+00:00','clerk-1','751af8b4-32a7-55bc-9fad-8bfbcbbf4237');
INSERT INTO "journal" VALUES(11,'eu','account-a',5,'Fined',1,'{"cents": 50000}','{"request": "bfef27f2-cc43-5fa9-ae35-5b0508cf3c37"}','2024-01-01T12:00:00+00:00','clerk-2','305f5e8d-e48d-5c3a-8ce3-446622dd8a8a');
INSERT INTO "journal" VALUES(12,'eu','account-b',6,'Paid',1,'{"euros": 52}','{"request": "e69c2c51-0f46-5798-9d57-08a3bedb8a89"}','2024-01-01T12:00:00+00:00','clerk-3','a4c08562-50fa-5599-939c-eb6f2a83a362');
INSERT INTO "journal" VALUES(13,'eu','account-c',2,'Fined',1,'{"cents": 300}','{"request": "c50cdac8-90e5-5eb2-bfb5-58710a2b5366"}','2024-01-01T12:00:00+00:00','clerk-0','d35aeaf3-5d1d-535a-a31a-22133ddf5f3d');
INSERT INTO "journal" VALUES(14,'eu','account-a',6,'Credited',1,'{"cents":900}','{"request": "4aeb98df-7646-5d66-aec9-409f95b8f653"}','2024-01-01T12:00:00+00:00','clerk-1','61c97311-bb14-5679-99fc-98497a701292');
INSERT INTO "journal" VALUES(15,'eu','account-a',7,'Charged',1,'{"fee":0}','{"request": "4aeb98df-7646-5d66-aec9-409f95b8f653"}','2024-01-01T12:00:00+00:00','clerk-1','97b12197-a405-5a1d-979e-bb98391eea42');
INSERT INTO "journal" VALUES(16,'eu','account-b',7,'Street',1,'{"street": "Girlitzallee 230"}','{"request": "04a0043d-c7a2-5af1-9cb2-d07c1b4fe792"}','2024-01-01T12:00:00+00:00','clerk-2','1bb138f7-5f19-587c-8a25-fb174eabf441');
INSERT INTO "journal" VALUES(17,'eu','account-b',8,'City',1,'{"city": "Graz"}','{"request": "ec700c9d-4398-570a-af41-9584611e1a60"}','2024-01-01T12:00:00+00:00','clerk-3','be6c2a5f-4160-5145-8695-c628496b208d');
INSERT INTO "journal" VALUES(18,'eu','account-a',8,'Ping',1,'{}','{"request": "c6ed7373-1697-5fe3-8875-35964899441b"}','2024-01-01T12:00:00+00:00','clerk-0','7dbed579-ec83-5f9b-8aa3-1c40e858acfc');
INSERT INTO "journal" VALUES(19,'eu','account-a',9,'Took',1,'{"cents": 65}','{"request": "cf218831-ca07-5bf1-a132-863861a291d2"}','2024-01-01T12:00:00+00:00','clerk-1','bcc896de-3c61-523e-973c-052f16456e28');
CREATE TABLE outbox (event_id uuid, FOREIGN KEY (event_id) REFERENCES journal (event_id));
INSERT INTO "outbox" VALUES('391ada15-580c-5baa-b16f-eeb35d9b1122');
INSERT INTO "outbox" VALUES('22fe83ae-a20f-54fc-b436-cec85c94c5e8');
INSERT INTO "outbox" VALUES('a4c08562-50fa-5599-939c-eb6f2a83a362');
INSERT INTO "outbox" VALUES('61c97311-bb14-5679-99fc-98497a701292');
CREATE TABLE readers (name text PRIMARY KEY, upto bigint);
INSERT INTO "readers" VALUES('mail',19);
CREATE TABLE settings (name text, value text);
INSERT INTO "settings" VALUES('retries','5');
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
  wb_version INT,
  wb_event_id NUM,
  wb_data,
  wb_metadata
);
INSERT INTO "wb_after_1" VALUES(4,0,4,NULL,'eu/account-b',2,2,1,NULL,NULL,4,'Credited',1,NULL,X'7B2263656E7473223A373030307D',NULL);
INSERT INTO "wb_after_1" VALUES(4,1,5,3,'eu/account-b',2,2,1,NULL,NULL,4,'Charged',1,'0d1201a4-f57c-5f21-b5f1-62ea75748b10',X'7B22666565223A3135307D',NULL);
INSERT INTO "wb_after_1" VALUES(5,0,6,NULL,NULL,NULL,1,NULL,NULL,NULL,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(6,0,7,4,'eu/account-b',3,1,1,NULL,NULL,6,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(7,0,8,NULL,NULL,NULL,1,NULL,NULL,NULL,7,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(8,0,9,NULL,NULL,NULL,1,NULL,NULL,NULL,8,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(9,0,10,5,'eu/account-b',4,1,1,NULL,NULL,9,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(10,0,11,NULL,NULL,NULL,1,NULL,NULL,NULL,10,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(11,0,12,6,'eu/account-b',5,1,1,NULL,NULL,11,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(12,0,13,NULL,NULL,NULL,1,NULL,NULL,NULL,12,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(13,0,14,NULL,'eu/account-a',6,2,1,NULL,NULL,13,'Credited',1,NULL,X'7B2263656E7473223A3930307D',NULL);
INSERT INTO "wb_after_1" VALUES(13,1,15,7,'eu/account-a',6,2,1,NULL,NULL,13,'Charged',1,'97b12197-a405-5a1d-979e-bb98391eea42',X'7B22666565223A307D',NULL);
INSERT INTO "wb_after_1" VALUES(14,0,16,7,'eu/account-b',6,1,1,NULL,NULL,14,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(15,0,17,8,'eu/account-b',7,1,1,NULL,NULL,15,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(16,0,18,8,'eu/account-a',7,1,1,NULL,NULL,16,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "wb_after_1" VALUES(17,0,19,9,'eu/account-a',8,1,1,NULL,NULL,17,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE wb_before_1(
  wb_n INT,
  id INT,
  tenant TEXT,
  account TEXT,
  n INT,
  kind TEXT,
  schema_version INT,
  body TEXT,
  meta TEXT,
  at NUM,
  actor TEXT,
  event_id NUM
);
INSERT INTO "wb_before_1" VALUES(4,4,'eu','account-b',2,'Booked',1,'{"cents": 7000, "fee": 150}','{"request": "1e7c5b3f-9cda-5230-89b8-e15904f85ea4"}','2024-01-01T12:00:00+00:00','clerk-0','22fe83ae-a20f-54fc-b436-cec85c94c5e8');
INSERT INTO "wb_before_1" VALUES(5,5,'eu','account-a',3,'Street',1,'{"street": "Zwergfinkenweg 17"}','{"request": "b10b0213-89ce-5ed8-a681-37c06c586d36"}','2024-01-01T12:00:00+00:00','clerk-1','b7d55bf4-7057-5113-85c8-141871bf7635');
INSERT INTO "wb_before_1" VALUES(6,6,'eu','account-b',3,'Ping',1,'{}','{"request": "9192b0fe-5f5c-52f6-8c40-83ed0a912754"}','2024-01-01T12:00:00+00:00','clerk-2','1883fdfb-249b-58f5-b445-87dff6eabc06');
INSERT INTO "wb_before_1" VALUES(7,7,'eu','account-a',4,'City',1,'{"city": "Z\u00fcrich"}','{"request": "1dac0245-4e20-5081-867b-49b7b626a247"}','2024-01-01T12:00:00+00:00','clerk-3','d6ed313e-533a-55a6-aa06-4c00bc132812');
INSERT INTO "wb_before_1" VALUES(8,8,'eu','account-c',1,'Opened',1,'{"name": "Fringilla Oyelaran", "currency": "EUR"}','{"request": "ff691be5-9f53-5555-9be7-0283993efc9b"}','2024-01-01T12:00:00+00:00','clerk-0','9090025d-5d06-58f1-b79a-3690407024fc');
INSERT INTO "wb_before_1" VALUES(9,9,'eu','account-b',4,'Took',1,'{"cents": 420}','{"request": "aea39ca7-0a56-5f88-bfcd-8d3ad03f0141"}','2024-01-01T12:00:00+00:00','clerk-1','751af8b4-32a7-55bc-9fad-8bfbcbbf4237');
INSERT INTO "wb_before_1" VALUES(10,10,'eu','account-a',5,'Fined',1,'{"cents": 50000}','{"request": "bfef27f2-cc43-5fa9-ae35-5b0508cf3c37"}','2024-01-01T12:00:00+00:00','clerk-2','305f5e8d-e48d-5c3a-8ce3-446622dd8a8a');
INSERT INTO "wb_before_1" VALUES(11,11,'eu','account-b',5,'Paid',1,'{"euros": 52}','{"request": "e69c2c51-0f46-5798-9d57-08a3bedb8a89"}','2024-01-01T12:00:00+00:00','clerk-3','a4c08562-50fa-5599-939c-eb6f2a83a362');
INSERT INTO "wb_before_1" VALUES(12,12,'eu','account-c',2,'Fined',1,'{"cents": 300}','{"request": "c50cdac8-90e5-5eb2-bfb5-58710a2b5366"}','2024-01-01T12:00:00+00:00','clerk-0','d35aeaf3-5d1d-535a-a31a-22133ddf5f3d');
INSERT INTO "wb_before_1" VALUES(13,13,'eu','account-a',6,'Booked',1,'{"cents": 900, "fee": 0}','{"request": "4aeb98df-7646-5d66-aec9-409f95b8f653"}','2024-01-01T12:00:00+00:00','clerk-1','61c97311-bb14-5679-99fc-98497a701292');
INSERT INTO "wb_before_1" VALUES(14,14,'eu','account-b',6,'Street',1,'{"street": "Girlitzallee 230"}','{"request": "04a0043d-c7a2-5af1-9cb2-d07c1b4fe792"}','2024-01-01T12:00:00+00:00','clerk-2','1bb138f7-5f19-587c-8a25-fb174eabf441');
INSERT INTO "wb_before_1" VALUES(15,15,'eu','account-b',7,'City',1,'{"city": "Graz"}','{"request": "ec700c9d-4398-570a-af41-9584611e1a60"}','2024-01-01T12:00:00+00:00','clerk-3','be6c2a5f-4160-5145-8695-c628496b208d');
INSERT INTO "wb_before_1" VALUES(16,16,'eu','account-a',7,'Ping',1,'{}','{"request": "c6ed7373-1697-5fe3-8875-35964899441b"}','2024-01-01T12:00:00+00:00','clerk-0','7dbed579-ec83-5f9b-8aa3-1c40e858acfc');
INSERT INTO "wb_before_1" VALUES(17,17,'eu','account-a',8,'Took',1,'{"cents": 65}','{"request": "cf218831-ca07-5bf1-a132-863861a291d2"}','2024-01-01T12:00:00+00:00','clerk-1','bcc896de-3c61-523e-973c-052f16456e28');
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
INSERT INTO "wb_history" VALUES(1,3,'journal','migrate','done','2027-01-02T11:50:59+00:00','2027-01-02T11:50:59+00:00','alice','',NULL,'{"verdict": "Both routes agree on 15 events in 2 streams. The other streams, with 2 events, hold nothing to rewrite and were not rehearsed. No witness judged the values of 1 of 1 step.", "counts": {"events_read": 15, "events_changed": 2, "streams": 2, "states_compared": 0, "states_different": 0, "events_delivered": 17, "events_unchanged": 15, "events_upcast": 0, "events_split": 2, "events_merged": 0, "events_dropped": 0, "streams_different": 0, "events_after": 17, "events_not_replayed": 2, "steps_without_witness": 1, "checkpoints_moved": 1, "heads_moved": 2, "streams_renumbered": 2}, "chain": "dc34b990b4192f09ce47e8db2108debc72d628dc4c139d5b599513997291fa3e", "steps": ["Booked.v1 -> Credited.v1 + Charged.v1"], "revision": null, "tables": ["accounts", "outbox", "readers", "settings"], "key": ["id"], "renumbers": true, "layout": {"class": "Layout", "table": "journal", "stream_id": ["tenant", "account"], "sequence": "n", "position": "id", "order": [], "sorts_as": [], "type": "kind", "version": "schema_version", "default_version": null, "data": "body", "metadata": "meta", "recorded_at": "at", "event_id": "event_id", "archived": null, "where": [], "exclude": [], "joins": [], "derived": [], "grouped_by": [], "read_only": false, "digests": [], "heads": [{"table": "accounts", "column": "version", "stream_id": ["tenant", "id"], "state": null, "type": null, "where": []}], "snapshots": [], "checkpoints": [{"table": "readers", "column": "upto", "stream_id": [], "state": null, "type": null, "where": []}], "all_listed": false, "counter": null, "ignore": ["settings.value"], "suspend": ["append_only"], "understood": []}, "rows": 14, "old_end": 17, "new_end": 19, "checkpoints": [], "moved": {"checkpoints_moved": 1, "heads_moved": 2}}');
CREATE INDEX "wb_before_1_n" ON "wb_before_1" ("wb_n");
CREATE INDEX "wb_after_1_n" ON "wb_after_1" ("wb_n");
CREATE TRIGGER append_only BEFORE UPDATE ON journal FOR EACH ROW BEGIN SELECT RAISE(ABORT, 'append only'); END;
COMMIT;
