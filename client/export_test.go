package client

func CursorAtRecord(record uint64) Cursor { return Cursor{generation: 1, record: record} }
