CREATE TABLE quota_pools (
	pool    TEXT PRIMARY KEY, -- a digest of the quota's name and the value of its per
	name    TEXT NOT NULL,
	per     TEXT NOT NULL,    -- redacted and cut, for showing
	used    TEXT NOT NULL,    -- the sum of the uses after horizon, as a decimal number
	horizon BIGINT NOT NULL,
	expires BIGINT NOT NULL   -- when its last use leaves the window
) {clustered};
CREATE INDEX quota_pools_by_name ON quota_pools (name, expires);
CREATE INDEX quota_pools_by_age ON quota_pools (expires);
CREATE TABLE quota_uses (
	execution TEXT NOT NULL,
	pool      TEXT NOT NULL,
	created   BIGINT NOT NULL,
	expires   BIGINT NOT NULL,
	amount    TEXT NOT NULL,
	PRIMARY KEY (execution, pool)
) {clustered};
CREATE INDEX quota_uses_by_pool ON quota_uses (pool, created);
CREATE INDEX quota_uses_by_age ON quota_uses (expires);
CREATE TABLE exposures ( -- the sessions that have been given untrusted text
	session TEXT PRIMARY KEY,
	updated BIGINT NOT NULL
) {clustered};
CREATE INDEX exposures_by_age ON exposures (updated);
CREATE TABLE vouchers (
	seq       {serial},
	session   TEXT NOT NULL,
	digest    TEXT NOT NULL,
	principal TEXT NOT NULL,
	approved  INTEGER NOT NULL, -- 1 for one value that was approved, 0 for the user's text
	created   BIGINT NOT NULL,
	data      {bytes} NOT NULL,
	UNIQUE (session, digest)
);
CREATE INDEX vouchers_by_age ON vouchers (created);
ALTER TABLE calls ADD COLUMN vouches INTEGER NOT NULL DEFAULT 0;  -- it is a trusted read's, made while flow was on
ALTER TABLE calls ADD COLUMN shadowed INTEGER NOT NULL DEFAULT 0; -- it has shadow decisions
CREATE INDEX calls_vouching ON calls (session, seq) WHERE vouches = 1;
