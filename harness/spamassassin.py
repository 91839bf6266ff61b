"""Mail as Debian's real SpamAssassin leaves it."""

import re
import subprocess
import tempfile

from harness.servers import program_for_root

# Local tests only, so it asks no server.
_SCRIPT = """
use Mail::SpamAssassin;
my $sa = Mail::SpamAssassin->new({local_tests_only => 1, dont_copy_prefs => 1,
    rules_filename => $ARGV[0], userstate_dir => $ARGV[1], post_config_text => $ARGV[2]});
binmode STDIN; binmode STDOUT;
while (my $length = <STDIN>) {
    read STDIN, my $raw, $length;
    my $mail = $sa->parse($raw);
    my $status = $sa->check($mail);
    my $tagged = $status->rewrite_mail;
    print length($tagged), "\\n", $tagged;
    $status->finish; $mail->finish;
}
"""
ALL_RULES = "/usr/share/spamassassin"
NO_RULES = f"{ALL_RULES}/10_default_prefs.cf"


def through_spamassassin(raws, settings="", rules=NO_RULES):
    """It takes each message for spam, and `settings` are lines of its config."""
    program_for_root("spamassassin")
    always = "use_bayes 0\nrequired_score -100\nheader ANY exists:From\n"
    with tempfile.TemporaryDirectory() as state:
        command = ["perl", "-e", _SCRIPT, rules, state, always + settings]
        given = b"".join(b"%d\n%s" % (len(raw), raw) for raw in raws)
        output = subprocess.run(command, input=given, capture_output=True, check=True).stdout
    tagged, at = [], 0
    while length := re.compile(rb"\d+\n").match(output, at):
        at = length.end() + int(length[0])
        tagged.append(output[length.end() : at])
    assert len(tagged) == len(raws)
    return tagged
