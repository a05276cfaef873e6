ALTER TABLE escalations ADD COLUMN asked TEXT NOT NULL DEFAULT ''; -- a digest of the call alone, without what the gate found
ALTER TABLE escalations ADD COLUMN seen TEXT NOT NULL DEFAULT '';  -- a digest of the state that the preview shows
ALTER TABLE escalations ADD COLUMN size BIGINT NOT NULL DEFAULT 0; -- of the arguments
UPDATE escalations SET size = LENGTH(arguments) WHERE state = 1;
CREATE INDEX escalations_by_asked ON escalations (session, asked);
CREATE INDEX escalations_waiting ON escalations (session, expires, size) WHERE state = 1;
CREATE TABLE askers ( -- the keys under which the call of a pending escalation was sent
	escalation TEXT NOT NULL,
	session    TEXT NOT NULL,
	key        TEXT NOT NULL, -- empty for a call without one
	PRIMARY KEY (escalation, key)
) {clustered};
CREATE INDEX askers_by_key ON askers (session, key);
ALTER TABLE grants ADD COLUMN seen TEXT NOT NULL DEFAULT '';
ALTER TABLE grants ADD COLUMN exact INTEGER NOT NULL DEFAULT 0; -- 1 where it is known to cover only its digest
CREATE INDEX grants_by_spender ON grants (spent_by) WHERE spent_by <> '';
CREATE TABLE outbox ( -- the events that the webhook has not taken yet
	seq      {serial},
	body     {bytes} NOT NULL,
	created  BIGINT NOT NULL,
	due      BIGINT NOT NULL,
	attempts INTEGER NOT NULL
);
CREATE INDEX outbox_by_due ON outbox (due);
ALTER TABLE calls ADD COLUMN bad_exit INTEGER NOT NULL DEFAULT 0; -- its command ended with a code other than 0
