// Package layer unpacks an image's layers into folders that an overlay can
// stack, and looks after files that belong to a sandbox's users. It works on Linux.
//
// What needs those users' ids runs in a child, in a user namespace. The child
// is the running program, started again. This package takes it over before
// main begins, so a program that imports it has nothing to set up.
package layer
