package record

import "bytes"

// Unseal turns what a Sealer of either codec made for offset 0 into a batch again, in into[:0].
func Unseal(into, sealed []byte) ([]byte, error) {
	codec := Binary
	if bytes.HasPrefix(sealed, []byte(linePrefix)) {
		codec = JSON
	}
	// The window is all of it, so nothing is read.
	scan := Scanner{Frame: Frame{codec: codec}, size: int64(len(sealed)), window: sealed}
	batch := into[:0]
	var r Record
	for scan.Next() {
		switch {
		case scan.Kind == Damaged:
			return nil, ErrMalformed
		case codec == Binary:
		case scan.Decode(&r) != nil:
			return nil, ErrMalformed
		default:
			batch = Append(batch, &r)
		}
	}
	if scan.Kind != Commit {
		return nil, ErrMalformed
	}
	if codec == Binary {
		batch = append(batch, sealed...)
	}
	return batch, nil
}

// Each shows visit the records of a batch, until it returns an error. They share the batch's memory.
func Each(batch []byte, visit func(*Record) error) error {
	var r Record
	for len(batch) > 0 {
		kind, content, rest := cutFrame(batch)
		if err := decodeBinary(kind, content, &r); err != nil {
			return err
		}
		if err := visit(&r); err != nil {
			return err
		}
		batch = rest
	}
	return nil
}
