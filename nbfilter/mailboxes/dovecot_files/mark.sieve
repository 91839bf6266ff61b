# A user moved, copied or uploaded a message.
require ["copy", "environment", "imapsieve", "special-use", "variables"];
require ["vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

if environment :matches "imap.mailbox" "*" {
  set "to" "${0}";
}
if @TO_JUNK@ {
  set "label" "spam";
} else {
  set "label" "ham";
}

if environment :is "imap.cause" "APPEND" {
  # Outlook moves by uploading, but so do migrations. An upload is a correction only if it
  # contradicts a verdict that nbfilter gave.
  if not exists "X-Nbfilter" {
    stop;
  } elsif header :contains "X-Nbfilter" "verdict=spam" {
    set "was" "spam";
  } else {
    set "was" "ham";
  }
} elsif environment :matches "vnd.dovecot.mailbox-from" "*" {
  set "from" "${0}";
  if @FROM_JUNK@ {
    set "was" "spam";
  } else {
    set "was" "ham";
  }
}
if string :is "${label}" "${was}" {
  stop;
}

# Deleting spam, or sorting it, does not make it good mail.
if allof (string :is "${label}" "ham", @TO_SILENT@) {
  stop;
}

if environment :matches "imap.user" "*@*" {
  pipe :copy "nbfilter-mark" ["${label}", "${0}"];
} elsif environment :matches "imap.user" "*" {
  pipe :copy "nbfilter-mark" ["${label}", "${0}@DOMAIN@"];
}
