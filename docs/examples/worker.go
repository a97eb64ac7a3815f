// A worker in plain SQL, with database/sql and lib/pq. It connects through the PG* variables.
package main

import (
	"database/sql"
	"log"

	_ "github.com/lib/pq"
)

const holder, ttl = "go-worker", "30 seconds"

type LockLost struct{ cause error }

func (e LockLost) Error() string { return "lock lost: " + e.cause.Error() }
func (e LockLost) Unwrap() error { return e.cause }

type grant struct {
	db    *sql.DB
	name  string
	token int64
}

func hold(db *sql.DB, name string, work func(grant) error) error {
	g := grant{db: db, name: name}
	err := db.QueryRow("CALL lockfence.wait_for($1, $2, $3)", name, holder, ttl).Scan(&g.token)
	if err != nil {
		return err
	}
	defer db.Exec("SELECT lockfence.release($1, $2)", name, g.token)
	return work(g)
}

func (g grant) step(work func(*sql.Tx) error) (err error) {
	defer func() {
		held := true
		if err != nil {
			g.db.QueryRow("SELECT lockfence.is_held($1, $2)", g.name, g.token).Scan(&held)
		}
		if !held {
			err = LockLost{err}
		}
	}()
	if _, err := g.db.Exec("SELECT lockfence.renew($1, $2)", g.name, g.token); err != nil {
		return err
	}
	tx, err := g.db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.Exec("SELECT lockfence.guard($1, $2)", g.name, g.token); err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit() // lib/pq fails this after a swallowed error.
}

func bill(g grant) (err error) {
	for id := 1; id <= 3 && err == nil; id++ {
		err = g.step(func(tx *sql.Tx) error {
			_, err := tx.Exec("UPDATE invoices SET billed_by = $1 WHERE id = $2", holder, id)
			return err
		})
	}
	return err
}

func main() {
	db, err := sql.Open("postgres", "")
	if err == nil {
		err = hold(db, "billing", bill)
	}
	if err != nil {
		log.Fatal(err)
	}
}
