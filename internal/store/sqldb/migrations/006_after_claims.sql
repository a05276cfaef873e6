-- What these held has been converted into claims.
DROP TABLE keys;
DROP TABLE unknowns;
DROP TABLE effects;
ALTER TABLE calls DROP COLUMN key;
ALTER TABLE calls DROP COLUMN position;
ALTER TABLE calls DROP COLUMN digest;
ALTER TABLE calls DROP COLUMN keep_until;
DELETE FROM askers WHERE escalation NOT IN (SELECT id FROM escalations WHERE state = 1);
CREATE INDEX calls_by_principal ON calls (principal, seq) WHERE principal <> '';
CREATE INDEX calls_by_parent ON calls (parent, seq) WHERE parent <> '';
