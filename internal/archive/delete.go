package archive

import (
	"database/sql"
	"slices"
	"strings"

	"github.com/oklog/ulid/v2"

	"holdfast/durability"
)

// maxDeleteHops bounds the searches that one delete can ask for.
const maxDeleteHops = 16

// rememberedDeletes is more than one sender can have unacknowledged.
const rememberedDeletes = 1 << 16

// deleteRow applies an empty retained publish. It deletes one row at most.
//
// Each archiving node moves a message's ulid to the end of its origin_ulid
// list, and does the same to a delete. So for a message with the ULID a on the
// first node:
//
//	node     the row's origin_ulid   the delete's origin_ulid
//	first    (none; its ulid is a)   a
//	second   a                       a, d1
//	third    a, b                    a, d1, d2
//
// An ID that stands n places before the end of the delete's list names the row
// that had this ID n nodes ago. The delete's own IDs, d1 and d2, name no row.
func deleteRow(tx *sql.Tx, entry *durability.Entry) (deleted int64, err error) {
	topic := entry.Message.Topic
	if entry.Tag == tagDeleteNewest || entry.Tag == tagDeleteResent {
		return deleteNewest(tx, topic, ulidOf(&entry.Message), entry.Tag == tagDeleteResent)
	}
	var origins []string
	for key, value := range entry.Message.Properties.Users() {
		if key == originProperty {
			origins = append(origins, strings.ToUpper(strings.TrimSpace(value)))
		}
	}
	slices.Reverse(origins)
	for hops, id := range origins[:min(len(origins), maxDeleteHops)] {
		if hops == 0 {
			deleted, err = affected(tx.Exec(`DELETE FROM msg WHERE ulid = ? AND topic = ?`, id, topic))
		} else {
			deleted, err = deleteCopy(tx, topic, id, hops)
		}
		if deleted > 0 || err != nil {
			break
		}
	}
	return deleted, err
}

// deleteNewest applies a delete that names no row. One that was resent, as after
// a crash before its acknowledgement, spares the rows that an earlier one left.
func deleteNewest(tx *sql.Tx, topic, id string, resent bool) (deleted int64, err error) {
	deleted, err = affected(tx.Exec(`DELETE FROM msg WHERE ulid = (SELECT max(ulid) FROM msg WHERE topic = ?1)
		AND NOT EXISTS (SELECT 1 FROM holdfast_deletes AS earlier WHERE ?2 AND earlier.topic = ?1 AND earlier.ulid > msg.ulid)`, topic, resent))
	if err != nil || deleted == 0 {
		return 0, err
	}
	if _, err := tx.Exec(`INSERT OR REPLACE INTO holdfast_deletes (topic, ulid) VALUES (?, ?)`, topic, id); err != nil {
		return 0, err
	}
	_, err = tx.Exec(`DELETE FROM holdfast_deletes WHERE id <= last_insert_rowid() - ?`, rememberedDeletes)
	return deleted, err
}

// deleteCopy deletes the row that had the given ULID so many nodes ago.
func deleteCopy(tx *sql.Tx, topic, origin string, hops int) (deleted int64, err error) {
	if _, err := ulid.ParseStrict(origin); err != nil {
		return 0, nil //nolint:nilerr // no archive issued it, so no row is its copy
	}
	const copyOf = `DELETE FROM msg WHERE ulid = (SELECT ulid FROM msg WHERE topic = ?1
		AND CASE WHEN instr(headers, ?2) AND json_valid(headers) THEN
			?2 = json_extract(headers, '$.origin_ulid[#-' || ?3 || ']') OR ?3 = 1 AND ?2 = json_extract(headers, '$.origin_ulid') END AND `
	// A copy is stamped soon after its origin, unless the clocks disagree.
	for _, direction := range []string{`ulid >= ?2 ORDER BY ulid`, `ulid < ?2 ORDER BY ulid DESC`} {
		deleted, err = affected(tx.Exec(copyOf+direction+` LIMIT 1)`, topic, origin, hops))
		if deleted > 0 || err != nil {
			break
		}
	}
	return deleted, err
}
