"""Java servers, put together from their makers' jars."""

from tests.support import install
from tests.support.processes import program

_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>statecar</groupId><artifactId>server</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def jars(name, *coordinates):
    """A folder with each `group:artifact:version` and all that it needs."""

    def fill(folder):
        install.apt("maven")
        dependencies = "".join(_DEPENDENCY.format(*each.split(":")) for each in coordinates)
        (folder / "pom.xml").write_text(_POM.format(dependencies))
        install.run("mvn", "-q", "-B", _COPY, "-DincludeScope=runtime", "-DoutputDirectory=lib", cwd=folder)

    return install.once(name, fill) / "lib"


def java(heap_megabytes):
    """A JVM that starts quickly and stays small."""
    small = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", f"-Xmx{heap_megabytes}m"]
    return [program("java", "install a Java 17 runtime"), *small, "-Djava.net.preferIPv4Stack=true"]
