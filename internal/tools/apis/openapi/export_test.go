package openapi

func (o *Operation) IsReserved(place Place) bool { return o.isReserved(place) }
