CREATE TABLE calls (
	seq       {serial},
	id        TEXT NOT NULL UNIQUE,
	session   TEXT NOT NULL,
	parent    TEXT NOT NULL,
	tool      TEXT NOT NULL,
	status    INTEGER NOT NULL, -- 0 while the call is open
	created   BIGINT NOT NULL,
	owner     TEXT NOT NULL,    -- the sidecar that runs an open call
	may_write INTEGER NOT NULL, -- an open call has started and may write
	key       TEXT NOT NULL,    -- the key that the call holds
	position  TEXT NOT NULL,
	record    {bytes} NOT NULL
);
CREATE INDEX calls_by_session ON calls (session, seq);
CREATE INDEX calls_open ON calls (owner) WHERE status = 0;
CREATE TABLE outputs (
	seq     {serial},
	id      TEXT NOT NULL UNIQUE,
	session TEXT NOT NULL,
	created BIGINT NOT NULL,
	data    {bytes} NOT NULL
);
CREATE TABLE keys (
	session   TEXT NOT NULL,
	key       TEXT NOT NULL,
	position  TEXT NOT NULL,
	digest    TEXT NOT NULL,
	execution TEXT NOT NULL, -- empty for a batch's own key, and for one that is only closed
	closed    INTEGER NOT NULL,
	created   BIGINT NOT NULL,
	PRIMARY KEY (session, key, position)
) {clustered};
CREATE INDEX keys_by_age ON keys (created);
CREATE TABLE budgets (
	session TEXT NOT NULL,
	name    TEXT NOT NULL,
	used    BIGINT NOT NULL,
	updated BIGINT NOT NULL,
	PRIMARY KEY (session, name)
) {clustered};
CREATE INDEX budgets_by_age ON budgets (updated);
CREATE TABLE leases (owner TEXT PRIMARY KEY, expires BIGINT NOT NULL);
CREATE TABLE changes (last BIGINT NOT NULL); -- numbers the changes to escalations
INSERT INTO changes VALUES (0);
CREATE TABLE escalations (
	opened     BIGINT PRIMARY KEY, -- the change that made it
	settled    BIGINT NOT NULL,    -- the change that ended it, or 0
	id         TEXT NOT NULL UNIQUE,
	session    TEXT NOT NULL,
	principal  TEXT NOT NULL,
	digest     TEXT NOT NULL,
	definition TEXT NOT NULL,
	state      INTEGER NOT NULL,   -- 1 pending, 2 approved, 3 denied, 4 expired
	expires    BIGINT NOT NULL,
	record     {bytes} NOT NULL,
	arguments  {bytes} NOT NULL
);
CREATE INDEX escalations_by_call ON escalations (session, digest);
CREATE INDEX escalations_by_change ON escalations (settled);
CREATE INDEX escalations_by_state ON escalations (state, expires);
CREATE TABLE grants (
	seq        {serial},
	id         TEXT NOT NULL UNIQUE,
	escalation TEXT NOT NULL UNIQUE,
	session    TEXT NOT NULL,
	tool       TEXT NOT NULL,
	scope      INTEGER NOT NULL, -- 1 once, 2 session, 3 always
	digest     TEXT NOT NULL,
	definition TEXT NOT NULL,
	created    BIGINT NOT NULL,
	expires    BIGINT NOT NULL,
	revoked    INTEGER NOT NULL,
	spent_by   TEXT NOT NULL,
	record     {bytes} NOT NULL
);
CREATE INDEX grants_live ON grants (tool, session) WHERE revoked = 0 AND spent_by = '';
