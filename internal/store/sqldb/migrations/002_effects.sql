ALTER TABLE calls ADD COLUMN digest TEXT NOT NULL DEFAULT '';      -- of a write's principal, tool and repaired arguments
ALTER TABLE calls ADD COLUMN keep_until BIGINT NOT NULL DEFAULT 0; -- an effect key needs the record until then
CREATE TABLE unknowns ( -- the calls that ended with their outcome unknown
	execution TEXT PRIMARY KEY,
	session   TEXT NOT NULL,
	tool      TEXT NOT NULL,
	digest    TEXT NOT NULL,
	key       TEXT NOT NULL,
	position  TEXT NOT NULL,
	since     BIGINT NOT NULL,
	outcome   INTEGER NOT NULL, -- 0 unresolved, 1 applied, 2 not applied
	settled   BIGINT NOT NULL,
	told      BIGINT NOT NULL   -- when its session first heard that it was applied, or 0
);
CREATE INDEX unknowns_by_tool ON unknowns (session, tool);
CREATE INDEX unknowns_by_outcome ON unknowns (outcome, settled);
-- An envelope, and a call that only waited for its key, had no effect of their own.
INSERT INTO unknowns (execution, session, tool, digest, key, position, since, outcome, settled, told)
	SELECT id, session, tool, '', key, position, created, 0, 0, 0 FROM calls WHERE status = 6 AND tool NOT IN ('', 'tool_call');
CREATE TABLE effects (
	name      TEXT PRIMARY KEY, -- a digest of the principal, the tool and the value of its effect_key
	execution TEXT NOT NULL,
	expires   BIGINT NOT NULL
) {clustered};
CREATE INDEX effects_by_call ON effects (execution);
CREATE INDEX effects_by_age ON effects (expires);
CREATE TABLE syncs (
	count   BIGINT NOT NULL,  -- of the SQLite transactions that were synced
	damaged INTEGER NOT NULL  -- some were lost, and the operator has not accepted that
);
INSERT INTO syncs (count, damaged) VALUES (0, 0);
