// Package fileowner keeps a file's owner when another file takes its place.
package fileowner
