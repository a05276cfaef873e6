package build

var (
	PipDefaults = pipDefaults
	CargoDomain = cargoDomain
	Disputes    = disputes
	Hollowed    = hollowed
)
