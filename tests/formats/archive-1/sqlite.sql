BEGIN TRANSACTION;
CREATE TABLE redraft_agents (
	agent TEXT NOT NULL, 
	known TEXT NOT NULL, 
	PRIMARY KEY (agent)
);
INSERT INTO "redraft_agents" VALUES('items','{"group":"items","source":null,"has_store":false,"formats":[]}');
INSERT INTO "redraft_agents" VALUES('flow','{"group":"items","source":null,"has_store":false,"formats":[]}');
CREATE TABLE redraft_backfills (
	name TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	prompts TEXT NOT NULL, 
	asked_at DATETIME NOT NULL, 
	is_stopped BOOLEAN NOT NULL, 
	facts TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE redraft_documents (
	name TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	id TEXT NOT NULL, 
	key_mark TEXT, 
	headers TEXT NOT NULL, 
	file TEXT, 
	kept_at DATETIME NOT NULL, 
	original TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "redraft_documents" VALUES('69819ebbd599ae1866b0e5a3f87e9d47','items','reviewed','74f90eb723227f4cc1eb163e69410876','[["team","emea"]]',NULL,'2027-01-15 09:00:00.329183','{"agent":"items","id":"reviewed","origin":"items.input:1:0:1800003600300","reading":1800003600267921,"text":"Timber hard","key":"key-reviewed","headers":[["team","emea"]],"sha256":"ac7574a837ca30a35467b348ef34f45215fe8a37398efa7a9c599e4d47953fbf"}');
INSERT INTO "redraft_documents" VALUES('5e000f332fa0725e13e4395b864427a1','items','plain','317c4dbe59ab98097a0b1e2d36524c33','[["team","emea"]]',NULL,'2027-01-15 09:00:06.358586','{"agent":"items","id":"plain","origin":"items.input:0:0:1800003606347","reading":1800003600267921,"text":"Timber plain","key":"key-plain","headers":[["team","emea"]],"sha256":"a19405425db5ab52c758ac791903183d3a30a1928914926221df6da3ffd845ca"}');
INSERT INTO "redraft_documents" VALUES('dc8bc852901a639e50c7f556c6922d4d','items','copy','c85b7297bd56db2d6159a8143c673fda','[["team","emea"]]',NULL,'2027-01-15 09:00:09.352958','{"agent":"items","id":"copy","origin":"items.input:0:1:1800003609347","reading":1800003600267921,"text":"Timber plain","key":"key-copy","headers":[["team","emea"]],"sha256":"a19405425db5ab52c758ac791903183d3a30a1928914926221df6da3ffd845ca"}');
INSERT INTO "redraft_documents" VALUES('76c6ef36ad0628db6008e1f049e279bb','items','dead','a7921a93f32b60bef121443b97b7916e','[["team","emea"]]',NULL,'2027-01-15 09:00:12.353266','{"agent":"items","id":"dead","origin":"items.input:0:2:1800003612347","reading":1800003600267921,"text":"��","key":"key-dead","headers":[["team","emea"]],"sha256":"b3d510ef04275ca8e698e5b3cbb0ece3949ef9252f0cdc839e9ee347409a2209","raw":{"document_base64":"//4="}}');
INSERT INTO "redraft_documents" VALUES('53ce30fd3774fafbeb8f71dac74a8927','flow','booked','e4010968c4683393fd3f7486bbcefcc1','[["team","emea"]]',NULL,'2027-01-15 09:00:18.357365','{"agent":"flow","id":"booked","origin":"flow.input:1:0:1800003618347","reading":1800003600267921,"text":"Timber booked","key":"key-booked","headers":[["team","emea"]],"sha256":"74bd60a52ca3b50f417f65eae2b2113b5e1bceb81d1aa74b094a20423ed87a71"}');
INSERT INTO "redraft_documents" VALUES('6554d77263e5ed6b208bd4cd18e60f2d','items','copy','c85b7297bd56db2d6159a8143c673fda','[["team","emea"]]',NULL,'2027-01-15 09:00:21.460625','{"agent":"items","id":"copy","origin":"correction-b9fc4d5d66098ed1513428c0:0:0:1800003609352","reading":0,"text":"Timber plain","key":"key-copy","headers":[["team","emea"]],"sha256":"a19405425db5ab52c758ac791903183d3a30a1928914926221df6da3ffd845ca"}');
CREATE TABLE redraft_endings (
	number INTEGER NOT NULL, 
	document TEXT NOT NULL, 
	corrects TEXT, 
	agent TEXT NOT NULL, 
	id TEXT NOT NULL, 
	"key" TEXT, 
	origin TEXT NOT NULL, 
	status TEXT NOT NULL, 
	record TEXT, 
	ended_at DATETIME NOT NULL, 
	reason TEXT, 
	model TEXT, 
	prompt TEXT, 
	reviewed_by TEXT, 
	reused TEXT, 
	confidence DOUBLE, 
	dollars DOUBLE, 
	backfill TEXT, 
	rank BIGINT, 
	replaces_key TEXT, 
	is_replaced BOOLEAN, 
	facts TEXT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (document), 
	UNIQUE (corrects)
);
INSERT INTO "redraft_endings" VALUES(1,'69819ebbd599ae1866b0e5a3f87e9d47',NULL,'items','reviewed','key-reviewed','items.input:1:0:1800003600300','validated','{"text":"mended","count":2}','2027-01-15 09:00:03.384027',NULL,'scripted','460e4f3606b0c4c4','ana',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"validated","attempts":2,"tokens":170,"model":"scripted","input_tokens":152,"output_tokens":18,"agent":"items","origin":"items.input:1:0:1800003600300","retries":1,"prompt":"460e4f3606b0c4c4","reviewed_by":"ana"},"source":"items.retry:1:1:1800003603345"}');
INSERT INTO "redraft_endings" VALUES(2,'5e000f332fa0725e13e4395b864427a1',NULL,'items','plain','key-plain','items.input:0:0:1800003606347','validated','{"text":"Timber plain","count":1}','2027-01-15 09:00:06.375836',NULL,'scripted','460e4f3606b0c4c4',NULL,NULL,0.1151,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"validated","attempts":2,"tokens":195,"model":"scripted","input_tokens":177,"output_tokens":18,"evidence":{"text":{"confidence":0.7773},"count":{"confidence":0.148}},"confidence":0.1151,"agent":"items","origin":"items.input:0:0:1800003606347","retries":1,"prompt":"460e4f3606b0c4c4"},"source":"items.retry:1:2:1800003606369"}');
INSERT INTO "redraft_endings" VALUES(3,'dc8bc852901a639e50c7f556c6922d4d',NULL,'items','copy','key-copy','items.input:0:1:1800003609347','validated','{"text":"Timber plain","count":1}','2027-01-15 09:00:09.352958',NULL,'scripted','460e4f3606b0c4c4',NULL,'items.input:0:0:1800003606347',0.1151,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"validated","attempts":1,"tokens":0,"model":"scripted","input_tokens":0,"output_tokens":0,"evidence":{"text":{"confidence":0.7773},"count":{"confidence":0.148}},"confidence":0.1151,"agent":"items","origin":"items.input:0:1:1800003609347","prompt":"460e4f3606b0c4c4","reused":"items.input:0:0:1800003606347"},"source":"items.input:0:1:1800003609347"}');
INSERT INTO "redraft_endings" VALUES(4,'76c6ef36ad0628db6008e1f049e279bb',NULL,'items','dead','key-dead','items.input:0:2:1800003612347','dead-letter',NULL,'2027-01-15 09:00:12.353266','unreadable',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"dead-letter","attempts":0,"tokens":0,"reason":"unreadable","error":"the document is not UTF-8 text: see byte 0","input_tokens":0,"output_tokens":0,"agent":"items","origin":"items.input:0:2:1800003612347"},"source":"items.input:0:2:1800003612347"}');
INSERT INTO "redraft_endings" VALUES(6,'53ce30fd3774fafbeb8f71dac74a8927',NULL,'flow','booked','key-booked','flow.input:1:0:1800003618347','validated','{"extract":{"text":"Timber booked","count":1},"book":"booked"}','2027-01-15 09:00:18.389322',NULL,'scripted','94e395693dc1b6c1',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"validated","attempts":2,"tokens":171,"model":"scripted","input_tokens":153,"output_tokens":18,"agent":"flow","origin":"flow.input:1:0:1800003618347","retries":1,"prompt":"94e395693dc1b6c1"},"source":"flow.retry:1:1:1800003618387","job":"{\"id\":\"booked\",\"document\":\"\",\"attempts\":2,\"tokens\":171,\"usage\":{\"input_tokens\":153,\"output_tokens\":18},\"sha256\":\"74bd60a52ca3b50f417f65eae2b2113b5e1bceb81d1aa74b094a20423ed87a71\",\"origin\":\"flow.input:1:0:1800003618347\",\"hop\":2,\"reading\":1800003600267921,\"route\":\"7654ce849c5c60ea\",\"marks\":{\"extract\":{\"step\":\"extract\",\"state\":\"passed\",\"result\":{\"text\":\"Timber booked\",\"count\":1},\"attempts\":2,\"charged\":171,\"model\":\"scripted\",\"prompt\":\"94e395693dc1b6c1\"},\"book\":{\"step\":\"book\",\"state\":\"passed\",\"result\":\"booked\",\"attempts\":1}}}"}');
INSERT INTO "redraft_endings" VALUES(7,'6554d77263e5ed6b208bd4cd18e60f2d','dc8bc852901a639e50c7f556c6922d4d','items','copy','key-copy','correction-b9fc4d5d66098ed1513428c0:0:0:1800003609352','validated','{"text":"corrected","count":3}','2027-01-15 09:00:21.460625',NULL,'scripted','460e4f3606b0c4c4','bo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ending":{"status":"validated","attempts":0,"tokens":0,"model":"scripted","input_tokens":0,"output_tokens":0,"agent":"items","origin":"correction-b9fc4d5d66098ed1513428c0:0:0:1800003609352","prompt":"460e4f3606b0c4c4","reviewed_by":"bo","is_overruled":true,"corrects":"items.input:0:1:1800003609347"},"source":"items.retry:0:1:1800003621404"}');
CREATE TABLE redraft_entries (
	document TEXT NOT NULL, 
	name TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	input TEXT, 
	version TEXT, 
	facts TEXT NOT NULL, 
	PRIMARY KEY (document, name)
);
INSERT INTO "redraft_entries" VALUES('69819ebbd599ae1866b0e5a3f87e9d47','0000 0000 000000 1800003600.329183','2027-01-15 09:00:00.329183',NULL,NULL,'{"kind":"wrong","step":"items","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","turns":[{"role":"user"}],"numbers":{"max_tokens":1024,"temperature":0},"model":"scripted","answer":"{\"text\":\"Timber hard\",\"count\":0}","tokens":72}],"violations":[{"field":"count","message":"Input should be greater than or equal to 1","rule":"greater_than_equal","value":0}]}');
INSERT INTO "redraft_entries" VALUES('69819ebbd599ae1866b0e5a3f87e9d47','0001 0000 000000 1800003600.347388','2027-01-15 09:00:00.347388',NULL,NULL,'{"kind":"wrong","step":"items","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","turns":[{"role":"user"},{"role":"assistant","content":"{\"text\":\"Timber hard\",\"count\":0}"},{"role":"user","content":"That is not valid:\n- count = 0: Input should be greater than or equal to 1"}],"numbers":{"max_tokens":1024,"temperature":0.1},"model":"scripted","answer":"{\"text\":\"Timber hard\",\"count\":0}","tokens":98}],"violations":[{"field":"count","message":"Input should be greater than or equal to 1","rule":"greater_than_equal","value":0}],"referred":"retries_exhausted"}');
INSERT INTO "redraft_entries" VALUES('69819ebbd599ae1866b0e5a3f87e9d47','decided 0356105cfec50fec','2027-01-15 09:00:03.384027','ab4c3518b43515aa9f4eb384b3dd617e','','{"kind":"decided","step":"items","record":{"text":"mended","count":2},"by":"ana","reusable":{"answer":"{\"record\":{\"text\":\"mended\",\"count\":2}}","is_wrapped":true,"model":"scripted","prompt":"460e4f3606b0c4c4","source":{"origin":"items.input:1:0:1800003600300","id":"reviewed","by":"ana"}}}');
INSERT INTO "redraft_entries" VALUES('5e000f332fa0725e13e4395b864427a1','0000 0000 000000 1800003606.358586','2027-01-15 09:00:06.358586',NULL,NULL,'{"kind":"wrong","step":"items","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","lookalikes":[["82baf68625b5210b48855da6340d7d96","items.input:1:0:1800003600300"]],"turns":[{"role":"user"}],"numbers":{"max_tokens":1024,"temperature":0},"model":"scripted","answer":"{\"text\":\"Timber plain\",\"count\":0}","tokens":84}],"violations":[{"field":"count","message":"Input should be greater than or equal to 1","rule":"greater_than_equal","value":0}]}');
INSERT INTO "redraft_entries" VALUES('5e000f332fa0725e13e4395b864427a1','0001 0000 000000 1800003606.375836','2027-01-15 09:00:06.375836','e332be8565518cbe9f70465c0219f854','167fa692e12047f8e90a322f2d1380c8','{"kind":"passed","step":"items","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","lookalikes":[["82baf68625b5210b48855da6340d7d96","items.input:1:0:1800003600300"]],"turns":[{"role":"user"},{"role":"assistant","content":"{\"text\":\"Timber plain\",\"count\":0}"},{"role":"user","content":"That is not valid:\n- count = 0: Input should be greater than or equal to 1"}],"numbers":{"max_tokens":1024,"temperature":0.1},"model":"scripted","answer":"{\"text\":\"Timber plain\",\"count\":1}","tokens":111}],"confidence":0.1151,"reusable":{"answer":"{\"text\":\"Timber plain\",\"count\":1}","is_wrapped":true,"model":"scripted","prompt":"460e4f3606b0c4c4","source":{"origin":"items.input:0:0:1800003606347","id":"plain","corrected":["count"]}}}');
INSERT INTO "redraft_entries" VALUES('dc8bc852901a639e50c7f556c6922d4d','0000 0000 000000 1800003609.352958','2027-01-15 09:00:09.352958',NULL,NULL,'{"kind":"passed","step":"items","answer":"{\"text\":\"Timber plain\",\"count\":1}","drafted_by":"items.input:0:0:1800003606347","copy_of":"plain","confidence":0.1151}');
INSERT INTO "redraft_entries" VALUES('53ce30fd3774fafbeb8f71dac74a8927','0000 0000 000000 1800003618.357365','2027-01-15 09:00:18.357365',NULL,NULL,'{"kind":"wrong","step":"extract","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","turns":[{"role":"user"}],"numbers":{"max_tokens":1024,"temperature":0},"model":"scripted","answer":"{\"text\":\"Timber booked\",\"count\":0}","tokens":72}],"violations":[{"field":"count","message":"Input should be greater than or equal to 1","rule":"greater_than_equal","value":0}]}');
INSERT INTO "redraft_entries" VALUES('53ce30fd3774fafbeb8f71dac74a8927','0001 0000 000000 1800003618.376357','2027-01-15 09:00:18.376357','a1f4ca49000d1cb1e59baefbea7c4f31','3b44d8b3ec6c237c6031bb39835ba6fe','{"kind":"passed","step":"extract","calls":[{"start":"7b741db64ccb3759f4ff575902855f85","turns":[{"role":"user"},{"role":"assistant","content":"{\"text\":\"Timber booked\",\"count\":0}"},{"role":"user","content":"That is not valid:\n- count = 0: Input should be greater than or equal to 1"}],"numbers":{"max_tokens":1024,"temperature":0.1},"model":"scripted","answer":"{\"text\":\"Timber booked\",\"count\":1}","tokens":99}],"reusable":{"answer":"{\"text\":\"Timber booked\",\"count\":1}","is_wrapped":true,"model":"scripted","prompt":"94e395693dc1b6c1","source":{"origin":"flow.input:1:0:1800003618347","id":"booked","corrected":["count"]}}}');
INSERT INTO "redraft_entries" VALUES('53ce30fd3774fafbeb8f71dac74a8927','0002 0000 000000 1800003618.389322','2027-01-15 09:00:18.389322',NULL,NULL,'{"kind":"passed","step":"book","record":"booked"}');
INSERT INTO "redraft_entries" VALUES('dc8bc852901a639e50c7f556c6922d4d','seen 30000060 bo','2027-01-15 09:00:21.392123',NULL,NULL,'{"kind":"seen","by":"bo"}');
INSERT INTO "redraft_entries" VALUES('6554d77263e5ed6b208bd4cd18e60f2d','decided 1b8c80647f0ee07354f43f400c203cae','2027-01-15 09:00:21.460625','e332be8565518cbe9f70465c0219f854','','{"kind":"decided","step":"items","record":{"text":"corrected","count":3},"by":"bo","is_overruled":true,"reusable":{"answer":"{\"record\":{\"text\":\"corrected\",\"count\":3}}","is_wrapped":true,"model":"scripted","prompt":"460e4f3606b0c4c4","source":{"origin":"correction-b9fc4d5d66098ed1513428c0:0:0:1800003609352","id":"copy","by":"bo"}}}');
CREATE TABLE redraft_erasures (
	number INTEGER NOT NULL, 
	erasure TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "redraft_erasures" VALUES(1,'{"marks":["4d445d5d4a424ad67e6c6cb2854a4ede"],"at":1800003621.914702,"ends":{"items.input":[3,2]}}');
CREATE TABLE redraft_pieces (
	digest TEXT NOT NULL, 
	origin_mark TEXT, 
	used_at DATETIME NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "redraft_pieces" VALUES('7b741db64ccb3759f4ff575902855f85',NULL,'2027-01-15 09:00:00.329183','{"model":"scripted","messages":[{"role":"system","content":"Turn the document into a record.\nReply in JSON only as {\"record\":...}:\n- text (string)\n- count (integer)\nNever invent a value: if the document lacks one, reply {\"record\":{\"escalate\":\"why\"}}\nOn errors, fix only what is named, with no apology."}],"response_format":{"type":"json_schema","json_schema":{"name":"Item","strict":true,"schema":{"type":"object","properties":{"record":{"anyOf":[{"type":"object","properties":{"text":{"type":"string"},"count":{"type":"integer"}},"required":["text","count"],"additionalProperties":false},{"type":"object","properties":{"escalate":{"type":"string"}},"required":["escalate"],"additionalProperties":false}]}},"required":["record"],"additionalProperties":false}}}}');
INSERT INTO "redraft_pieces" VALUES('82baf68625b5210b48855da6340d7d96','202300a9757358c4e21548068744cd49','2027-01-15 09:00:06.358586','[{"role":"user","content":"Timber hard"},{"role":"assistant","content":"{\"record\":{\"text\":\"mended\",\"count\":2}}"}]');
CREATE TABLE redraft_purses (
	backfill TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	taken BIGINT NOT NULL, 
	spent BIGINT NOT NULL, 
	seen_at DATETIME NOT NULL, 
	PRIMARY KEY (backfill, holder)
);
CREATE TABLE redraft_turns (
	agent TEXT NOT NULL, 
	id TEXT NOT NULL, 
	document TEXT NOT NULL, 
	state TEXT NOT NULL, 
	source TEXT NOT NULL, 
	step BIGINT NOT NULL, 
	job TEXT, 
	key_mark TEXT, 
	claimed_at DATETIME, 
	PRIMARY KEY (agent, id)
);
CREATE TABLE redraft_version (
	version INTEGER NOT NULL
);
INSERT INTO "redraft_version" VALUES(1);
CREATE INDEX redraft_documents_file ON redraft_documents (file) WHERE file is not null;
CREATE INDEX redraft_documents_age ON redraft_documents (agent, kept_at);
CREATE INDEX redraft_documents_id ON redraft_documents (agent, id);
CREATE INDEX redraft_documents_key ON redraft_documents (key_mark);
CREATE INDEX redraft_entries_input ON redraft_entries (input, version, at);
CREATE INDEX redraft_pieces_origin ON redraft_pieces (origin_mark);
CREATE INDEX redraft_endings_id ON redraft_endings (agent, id, number);
CREATE INDEX redraft_endings_reused ON redraft_endings (reused) WHERE reused is not null;
CREATE INDEX redraft_endings_status ON redraft_endings (agent, status, number);
CREATE INDEX redraft_endings_key ON redraft_endings (replaces_key) WHERE replaces_key is not null;
CREATE INDEX redraft_turns_claimed ON redraft_turns (claimed_at) WHERE claimed_at is not null;
CREATE INDEX redraft_turns_document ON redraft_turns (document);
CREATE VIEW redraft_records as
select agent, id, "key", origin, status, record, ended_at, reason, model, prompt, confidence,
    reviewed_by, reused, dollars, backfill
from redraft_endings as own
where not exists (
    select 1 from redraft_endings as later
    where later.agent = own.agent and later.id = own.id and later.number > own.number
    and coalesce(later.rank, later.number) >= coalesce(own.rank, own.number)
) and not exists (
    select 1 from redraft_endings as other
    where own.rank is not null and other.agent = own.agent and other.id = own.id
    and coalesce(other.rank, other.number) > own.rank
);
COMMIT;
