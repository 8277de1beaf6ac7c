package main

import (
	"errors"
	"fmt"
	"os"
)

// checkPicture checks that a picture can be written to path, and would overwrite none of the files
// that it is drawn from. Among those, "-" is standard input.
func checkPicture(path string, inputs ...string) error {
	if path == "-" {
		return errors.New("standard output has the report; name a file")
	}
	if picture, err := os.Stat(path); err == nil {
		for _, input := range inputs {
			if info, err := statInput(input); err == nil && os.SameFile(picture, info) {
				return fmt.Errorf("%s is the file to be read", path)
			}
		}
	}
	return checkWritable(path)
}

func statInput(path string) (os.FileInfo, error) {
	if path == "-" {
		return os.Stdin.Stat()
	}
	return os.Stat(path)
}
