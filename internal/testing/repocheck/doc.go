// Package repocheck holds the repository's own rules, as tests.
package repocheck
