# A user moved a message out of Junk, or uploaded one to any folder.
require ["copy", "environment", "imapsieve", "special-use", "variables", "vnd.dovecot.pipe"];

# Outlook moves by uploading, but so do migrations. An upload is a correction only if it
# contradicts a verdict that nbfilter gave.
if allof (
  environment :is "imap.cause" "APPEND",
  not header :contains "X-Nbfilter" "verdict=spam"
) {
  stop;
}

# Deleting spam, or sorting it, does not make it good mail.
# Dovecot 2.3 compares strings by letter case unless it is told otherwise.
if environment :matches "imap.mailbox" "*" {
  set "mailbox" "${0}";
}
if anyof (
  specialuse_exists "${mailbox}" "\\Trash",
  specialuse_exists "${mailbox}" "\\Junk",
  specialuse_exists "${mailbox}" "\\Drafts",
  specialuse_exists "${mailbox}" "\\Sent",
  string :comparator "i;ascii-casemap" :contains [".${mailbox}.", "/${mailbox}/"] [
    @NOT_HAM@
  ]
) {
  stop;
}

if environment :matches "imap.user" "*@*" {
  pipe :copy "nbfilter-mark" ["ham", "${0}"];
} elsif environment :matches "imap.user" "*" {
  pipe :copy "nbfilter-mark" ["ham", "${0}@DOMAIN@"];
}
