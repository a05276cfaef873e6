-- The names are keyed digests, and empty where the call has no such claim. Package effect describes them.
CREATE TABLE claims (
	execution TEXT PRIMARY KEY, -- for a closed key, its digest
	state     INTEGER NOT NULL, -- 0 unknown, 1 may have acted, 2 running, 3 took effect, 4 did not act, 5 not applied, 6 closed, 7 asking
	caller    INTEGER NOT NULL, -- 0 has not heard, 1 waits, 2 is a script, 3 has heard, 4 is a script whose failure was heard
	owner     TEXT NOT NULL,    -- the sidecar at which the caller waits, or the script that has finished
	session   TEXT NOT NULL,
	principal TEXT NOT NULL,
	key       TEXT NOT NULL,
	position  TEXT NOT NULL,    -- "@" and the place under the key; empty for a closed key, which so sorts first
	request   TEXT NOT NULL,
	root      TEXT NOT NULL,
	message   TEXT NOT NULL,
	slot      TEXT NOT NULL,
	identity  TEXT NOT NULL,
	asked     TEXT NOT NULL,
	tool      TEXT NOT NULL,
	effect    TEXT NOT NULL,
	effect_id TEXT NOT NULL,
	began     BIGINT NOT NULL,
	since     BIGINT NOT NULL,            -- when it came into its state
	span      BIGINT NOT NULL,            -- how long its effect key holds from then
	collected BIGINT NOT NULL DEFAULT 0,  -- when somebody first got a result that its own caller did not
	lingers   BIGINT NOT NULL DEFAULT 0,  -- until when its function is known to have run on
	yielded   INTEGER NOT NULL DEFAULT 0, -- its caller was told RUNNING
	followed  INTEGER NOT NULL DEFAULT 0, -- its session has made a later write of its tool
	moved_on  INTEGER NOT NULL DEFAULT 0, -- its session has since succeeded with a write that could be held
	listed    INTEGER NOT NULL DEFAULT 0, -- it waits for somebody to settle it
	old       INTEGER NOT NULL DEFAULT 0  -- its identity or effect is in the form of an earlier release
);
-- A write that ends well passes through claims_by_identity, and never enters the indexes on "caller = 0".
CREATE INDEX claims_by_key ON claims (key, position) WHERE key <> '';
CREATE INDEX claims_by_message ON claims (message) WHERE message <> '';
CREATE INDEX claims_by_effect ON claims (effect) WHERE effect <> '';
CREATE INDEX claims_by_identity ON claims (identity) WHERE caller <> 3;
CREATE INDEX claims_by_asked ON claims (asked) WHERE asked <> '' AND caller <> 3;
CREATE INDEX claims_by_session ON claims (session, tool, since) WHERE caller = 0;
CREATE INDEX claims_by_principal ON claims (principal, tool, since) WHERE caller = 0;
CREATE INDEX claims_waiting ON claims (tool) WHERE {shared} AND caller = 1;
CREATE INDEX claims_unfollowed ON claims (session, tool) WHERE caller = 0 AND followed = 0;
CREATE INDEX claims_failed ON claims (session) WHERE state = 1 AND moved_on = 0;
CREATE INDEX claims_listed ON claims (since) WHERE listed = 1;
CREATE INDEX claims_yielded ON claims (session) WHERE yielded = 1;
CREATE INDEX claims_by_script ON claims (owner) WHERE caller = 2;
CREATE INDEX claims_old ON claims (old) WHERE old = 1;
CREATE INDEX claims_by_age ON claims (began) WHERE listed = 0;

CREATE TABLE sync_counts ( -- of each sidecar's synced writes on PostgreSQL
	sidecar TEXT NOT NULL,
	slot    INTEGER NOT NULL,
	count   BIGINT NOT NULL,
	PRIMARY KEY (sidecar, slot)
);

ALTER TABLE leases ADD COLUMN renewed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN principal TEXT NOT NULL DEFAULT '';
ALTER TABLE escalations ADD COLUMN behaviour TEXT NOT NULL DEFAULT ''; -- a digest of the tool's definition without its wording
ALTER TABLE escalations ADD COLUMN parent TEXT NOT NULL DEFAULT '';    -- the same for those that asked together
ALTER TABLE grants ADD COLUMN behaviour TEXT NOT NULL DEFAULT '';
