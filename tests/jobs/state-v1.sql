-- A store as version 1 wrote it. Never regenerate this file.
BEGIN TRANSACTION;
CREATE TABLE claims (place BLOB PRIMARY KEY, owner TEXT NOT NULL);
CREATE TABLE digests (place BLOB PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL);
CREATE TABLE history (id INTEGER PRIMARY KEY, scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE, entry TEXT NOT NULL);
INSERT INTO "history" VALUES(1,'high','{"started": "2027-01-02T12:04:16.494723+00:00", "seconds": 0.087472, "status": {"predict": "ran"}, "reasons": {"predict": "there is no record of it having succeeded"}, "parameters": {"alpha": "5.0"}, "error": null}');
CREATE TABLE managed (scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE, file TEXT, PRIMARY KEY (scenario, file));
INSERT INTO "managed" VALUES('high','predictions.p');
CREATE TABLE records (node TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "records" VALUES('9caf6c3840b99f9400eac06cd9046bd7884f594531ee6947356a9e5737466d60','{"code": ["f61776c1fe4063ff69dc43d5a0a250e282b898c49b7175492b330f394d17164e", "f61776c1fe4063ff69dc43d5a0a250e282b898c49b7175492b330f394d17164e"], "functions": {"__main__.predict": "dde9a048"}, "packages": {"Python": "cpython 3.11.7", "flowline-dataflow": "0.1.0", "soxr": "1.2.0", "numpy": "2.4.6", "soundfile": "0.14.0", "typing_extensions": "4.16.0", "cffi": "2.1.1", "pycparser": "3.12", "pillow": "13.0.0", "more-itertools": "11.2.1", "cloudpickle": "3.1.3"}, "options": ["4172d7ed88513a4673f3c7224ac719cf32f35926285f685aeadae6690a172628", "cf44a2f61d2387f7338b3d990659a7d335ea4bf41dec5b08bf35f2069b43b2e5", "5515829318e7d4ef8c4834707ab1b7ce3f73c1e8d512990d88ea767f1d1c6e11"], "inputs": ["5ab669cbceaf9e3aeb549db80050bcfd3dc1a4fef5e17417641d62b2621e66ec", "8c8e28653db4439abb7a160dfb42aed990c93a80d91049f231f44aa3f14cbd05"], "outputs": ["e8abbce37a40e83d123c9b0e3a69ffa9ce39b566b47dccaaf31ba1ff8be84c86"], "met": [["builtins", "int"]], "met_code": "b31da4d2bfe8bfcad5eac09fa70b6af5a285db827a5926d7b8301fd98704d7f5", "met_packages": {"Python": "cpython 3.11.7"}, "is_partial": false}');
CREATE TABLE scenarios (name TEXT PRIMARY KEY);
INSERT INTO "scenarios" VALUES('high');
CREATE TABLE settings (scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE, key TEXT, kind TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (scenario, key));
INSERT INTO "settings" VALUES('high','value:alpha','value',X'8005950A000000000000004740140000000000002E');
INSERT INTO "settings" VALUES('high','managed:predictions.p','node','{"for": "97804e709dd60269ddc7f15b3085343d062af43da5e25552e0fc2be853e99bcf", "node": {"class": "flowline.io.pickle:Pickle", "options": {"path": {"$path": "out/high.p"}, "name": null}}, "shown": "Pickle(''/project/out/high.p'')"}');
CREATE TABLE writers (place BLOB PRIMARY KEY, scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE);
COMMIT;
